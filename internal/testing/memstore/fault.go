package memstore

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/remotereader"
)

// A Fault says what goes wrong with one request. The zero value is no fault.
type Fault struct {
	// Delay passes before the request is answered.
	Delay time.Duration

	// Err fails the request.
	Err error

	// At is how many bytes of the body arrive before Flip, Pause, Cut and Stall
	// apply. They do not apply to a body that ends there or sooner.
	At int64

	// Flip is XORed into the next byte.
	Flip byte

	// Pause holds the body up, once.
	Pause time.Duration

	// Cut ends the body with an ErrUnavailable.
	Cut bool

	// Stall holds the body up until the request is cancelled. With an At of 0, it
	// also holds up the answer that there is no such key.
	Stall bool

	// Rate, if positive, limits the whole body to so many bytes a second.
	Rate int64
}

// Faulty returns a store that asks decide, concurrently, about each request
// before passing it on. It lists if store does. For a listing, decide is given
// the prefix and a pos and n of 0, and only Delay, Err and Stall apply.
func Faulty(store remotereader.Store, decide func(key string, pos, n int64) Fault) remotereader.Store {
	reader := faultyStore{store, decide}
	if lister, ok := store.(remotereader.ObjectLister); ok {
		return faultyLister{reader, lister}
	}
	return reader
}

type faultyStore struct {
	store  remotereader.Store
	decide func(key string, pos, n int64) Fault
}

func (s faultyStore) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	fault := s.decide(key, pos, n)
	if err := fault.answer(ctx); err != nil {
		return nil, err
	}
	body, err := s.store.ReadRange(ctx, key, pos, n)
	if err != nil && fault.Stall && fault.At == 0 {
		<-ctx.Done()
		return nil, ctx.Err()
	} else if err != nil {
		return nil, err
	}
	return &faultyBody{ReadCloser: body, ctx: ctx, fault: fault}, nil
}

type faultyLister struct {
	faultyStore
	lister remotereader.ObjectLister
}

func (s faultyLister) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	fault := s.decide(query.Prefix, 0, 0)
	if err := fault.answer(ctx); err != nil {
		return remotereader.ListPage{}, err
	}
	if fault.Stall {
		<-ctx.Done()
		return remotereader.ListPage{}, ctx.Err()
	}
	return s.lister.List(ctx, query)
}

func (f Fault) answer(ctx context.Context) error {
	if err := sleep(ctx, f.Delay); err != nil {
		return err
	}
	return f.Err
}

type faultyBody struct {
	io.ReadCloser
	ctx   context.Context
	fault Fault
	sent  int64
	err   error
}

func (b *faultyBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	f := b.fault
	if b.sent <= f.At { // the byte at At is read alone
		p = p[:min(int64(len(p)), max(1, f.At-b.sent))]
	}
	if f.Rate > 0 {
		p = p[:min(int64(len(p)), max(1, f.Rate/200))]
	}
	n, err := b.ReadCloser.Read(p)
	if n > 0 && b.sent == f.At {
		p[0] ^= f.Flip
		b.err = f.interrupt(b.ctx)
	}
	if b.err == nil && f.Rate > 0 {
		b.err = sleep(b.ctx, time.Duration(n)*time.Second/time.Duration(f.Rate))
	}
	if b.err != nil {
		clear(p[:n]) // these bytes never arrived
		return 0, b.err
	}
	b.sent += int64(n)
	return n, err
}

func (f Fault) interrupt(ctx context.Context) error {
	if err := sleep(ctx, f.Pause); err != nil {
		return err
	}
	switch {
	case f.Cut:
		return fmt.Errorf("%w: %w", remotereader.ErrUnavailable, io.ErrUnexpectedEOF)
	case f.Stall:
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 && !await.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}
