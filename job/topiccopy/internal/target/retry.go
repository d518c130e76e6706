package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/job/input"
)

const (
	// RetryPause is the time between two tries of a request.
	RetryPause = 100 * time.Millisecond

	// silenceWarning is how long the target may be silent before the user is told.
	silenceWarning = 10 * time.Second
)

// A throttle is a hook that knows until when the brokers have asked the copy to wait.
type throttle struct {
	log input.Log

	mu    sync.Mutex // guards until
	until time.Time
}

func (t *throttle) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	t.mu.Lock()
	first, until := t.until.IsZero(), time.Now().Add(wait)
	if until.After(t.until) {
		t.until = until
	}
	t.mu.Unlock()
	if first {
		t.log.Infof("the target cluster throttles this client, so the copy goes at the pace of its quota")
	}
}

// QuotaWait returns how long the brokers still want the copy to wait, which is negative once a throttle has passed.
func (c *Cluster) QuotaWait() time.Duration {
	t := c.throttle
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.until)
}

// Patience returns a context that ends after the stall timeout. Waiting for a quota does not count.
func (c *Cluster) Patience(ctx context.Context, what string) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	watcher := time.AfterFunc(RetryPause, func() { // so a quick request costs no goroutine
		defer close(ended)
		for waited := time.Duration(0); ctx.Err() == nil; await.Sleep(ctx, RetryPause) {
			if c.QuotaWait() > 0 {
				continue
			}
			if waited += RetryPause; c.StallTimeout > 0 && waited >= c.StallTimeout {
				end(StallError(c.StallTimeout))
			} else if waited == silenceWarning {
				c.Log.Warnf("%s has waited for the target cluster for %v", what, waited)
			}
		}
	})
	return ctx, func() {
		if end(nil); !watcher.Stop() {
			<-ended
		}
	}
}

// Retry calls try until it succeeds, fails for good or has taken the stall timeout.
func (c *Cluster) Retry(ctx context.Context, what string, try func(context.Context) error) error {
	limited, cancel := c.Patience(ctx, what)
	defer cancel()
	var last error
	for {
		err := try(limited)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case limited.Err() != nil:
			return fmt.Errorf("%s: %w: %w", what, context.Cause(limited), cmp.Or(last, err))
		case !isTemporary(err):
			return fmt.Errorf("%s on the target cluster: %w", what, err)
		}
		last = err
		await.Sleep(limited, RetryPause)
	}
}

// A StallError has the stall timeout, for which the target has held the copy up.
type StallError time.Duration

func (e StallError) Error() string {
	return fmt.Sprintf("the target cluster has stalled for %v (consumer.StallTimeout)", time.Duration(e))
}

// A temporary is a failure that trying again can cure, whatever its cause.
type temporary struct{ error }

func (t temporary) Unwrap() error { return t.error }

// isTemporary reports whether an election or a broker's restart can cause an error.
func isTemporary(err error) bool {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		err = shards.Errs[0].Err
	}
	if _, ok := errors.AsType[temporary](err); ok {
		return true
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok { // franz-go calls any failure to get a producer ID retryable
		return code.Retriable || code.Code == kerr.ConcurrentTransactions.Code
	}
	_, network := errors.AsType[net.Error](err)
	return network || kgo.IsRetryableBrokerErr(err) || errors.Is(err, io.EOF)
}
