package remotereader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/ktier/ktier/remotereader/internal/login"
)

const (
	firstBufferSize = 8 << 10

	// An attempt has made progress if it delivered progressBytes, or
	// 1/progressShare of the buffer. A store that cuts every body after a few
	// bytes therefore runs out of attempts.
	progressBytes = 32 << 10
	progressShare = 64
)

// A transfer brings one range into memory, over as many requests as it takes.
// Only the caller's goroutine touches buf.
type transfer struct {
	bucket    *Bucket
	key       string
	pos, size int64
	buf       []byte       // grows up to size if it starts shorter
	done      atomic.Int64 // bytes of buf that are filled
}

// A request asks the store for what remains of a transfer.
type request struct {
	ctx     context.Context
	cancel  context.CancelFunc
	from    int64 // position of its first byte within the transfer
	started time.Time
	body    io.ReadCloser // nil until it is answered
}

func (t *transfer) newRequest(ctx context.Context) *request {
	ctx, cancel := context.WithCancel(ctx)
	return &request{ctx: ctx, cancel: cancel, from: t.done.Load(), started: time.Now()}
}

func (t *transfer) send(r *request) error {
	body, err := t.bucket.store.ReadRange(r.ctx, t.key, t.pos+r.from, t.size-r.from)
	if err == nil {
		r.body = body
	}
	return err
}

func (r *request) close() {
	if r.body != nil {
		_ = r.body.Close() // whatever mattered has been read
	}
	r.cancel()
}

// attempt requests the rest of the range. It succeeds once the range is whole
// or the object has ended.
func (t *transfer) attempt(ctx context.Context) (progressed bool, err error) {
	t.bucket.pace.sawAttempt()
	waiting := new(login.Wait)
	first := t.newRequest(login.WithWait(ctx, waiting))
	w := startWatch(ctx, t, first, waiting)
	if err = t.send(first); err == nil {
		err = t.receive(w, first.body)
	}
	first.close()

	for err != nil {
		winner := w.takeWinner()
		if winner == nil {
			break
		}
		err = t.takeOver(w, winner)
		winner.close()
	}
	err = w.stop(err)
	got := t.done.Load() - first.from
	return got > 0 && got >= min(progressBytes, int64(len(t.buf))/progressShare), err
}

// takeOver continues from the winner of a race, skipping what the loser
// delivered in the meantime.
func (t *transfer) takeOver(w *watch, winner *rival) error {
	body := winner.reader()
	skipped, err := io.CopyN(io.Discard, body, t.done.Load()-winner.from)
	w.stats.Bytes.Add(skipped)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	return t.receive(w, body)
}

// receive reads body into buf. Its loop is the hot path, where a Read costs
// only a few atomic operations.
func (t *transfer) receive(w *watch, body io.Reader) error {
	var (
		done      = t.done.Load()
		firstByte time.Time
		timedFrom = done
		err       error
	)
	for done < t.size && err == nil {
		if done == int64(len(t.buf)) {
			t.grow()
		}
		var n int
		if n, err = body.Read(t.buf[done:]); n == 0 {
			continue
		}
		done += int64(n)
		t.done.Store(done)
		w.stats.Bytes.Add(int64(n))
		if firstByte.IsZero() {
			firstByte, timedFrom = time.Now(), done
			w.sawFirstByte(firstByte)
		}
		if done >= w.finishLine.Load() {
			w.callOffRace()
		}
	}
	if err == nil {
		err = expectEnd(body)
	}

	switch {
	case err == io.EOF: //nolint:errorlint // An error that wraps io.EOF is a cut, not the object's end.
	case done < t.size, errors.Is(err, ErrCorrupt), errors.Is(err, ErrUnsupported):
		return err
	}
	t.bucket.pace.sawBody(done-timedFrom, time.Since(firstByte))
	return nil
}

func (t *transfer) grow() {
	grown := make([]byte, min(t.size, max(firstBufferSize, 2*int64(len(t.buf)))))
	copy(grown, t.buf)
	t.buf = grown
}

// expectEnd reads past the last byte, which lets a connection be used again.
func expectEnd(body io.Reader) error {
	n, err := body.Read(make([]byte, 1))
	if n > 0 {
		return fmt.Errorf("the store sent more than the range: %w", ErrUnsupported)
	}
	return err
}
