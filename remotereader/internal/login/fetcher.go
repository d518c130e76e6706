package login

import (
	"context"
	"sync"
)

// A Fetcher runs one fetch of a token for all the requests that need one. The
// fetch has its own time limit, and goes on if they are cancelled. It is no
// cache: once a token has been handed over, the next call fetches again.
type Fetcher[Token any] struct {
	mu      sync.Mutex // guards current, and the result of every flight
	current *flight[Token]
}

// A flight is one fetch. Its context ends when it has a result or is given up.
type flight[Token any] struct {
	ctx    context.Context
	cancel context.CancelFunc
	token  Token
	err    error
}

// Get returns the result of the fetch that is under way, or of a new one.
func (f *Fetcher[Token]) Get(ctx context.Context, fetch func(context.Context) (Token, error)) (Token, error) {
	var none Token
	if err := ctx.Err(); err != nil {
		return none, err
	}
	joined := f.join(fetch)
	select {
	case <-joined.ctx.Done():
	case <-ctx.Done():
		return none, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current == joined {
		f.current = nil
	}
	return joined.token, joined.err
}

// join returns the fetch that is under way, or starts one. It also reuses a finished
// fetch whose token nobody collected, because all its callers had been cancelled.
func (f *Fetcher[Token]) join(fetch func(context.Context) (Token, error)) *flight[Token] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil && (f.current.ctx.Err() == nil || f.current.err == nil) {
		return f.current
	}
	ctx, cancel := context.WithTimeout(context.Background(), TimeLimit)
	started := &flight[Token]{ctx: ctx, cancel: cancel, err: ErrTimeLimit}
	f.current = started
	go func() {
		defer cancel()
		token, err := fetch(ctx)
		f.mu.Lock()
		defer f.mu.Unlock()
		if ctx.Err() == nil {
			started.token, started.err = token, err
		}
	}()
	return started
}

// Close cancels a fetch that is under way.
func (f *Fetcher[Token]) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil {
		f.current.cancel()
	}
}
