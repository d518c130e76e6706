package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/ktier/ktier/consumer"
)

// pollPatience is how long a poll waits before the loop looks at stalls and saves
// its progress.
const pollPatience = 200 * time.Millisecond

var (
	errInterrupted = errors.New("interrupted before the end")
	errPipeClosed  = errors.New("standard output was closed before the end")
)

// A loop polls, prints, and only then counts the records as read.
type loop struct {
	client *consumer.Client
	out    *output
	log    *console
	triage *triage
	job
}

func (l *loop) run(ctx context.Context) error {
	var err error
	for err == nil {
		err = l.step(ctx)
	}
	stopped := errors.Is(err, errInterrupted) || errors.Is(err, errPipeClosed)
	if errors.Is(err, consumer.ErrDone) || stopped && !l.bounded {
		err = nil
	}
	return errors.Join(append(l.triage.failures, err, l.ledger.settle(l.client))...)
}

// step handles one poll. It returns ErrDone if there is no more to be had, in
// which case the triage may hold failures.
func (l *loop) step(ctx context.Context) error {
	if ctx.Err() != nil {
		return errInterrupted
	}
	wait, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	fetches := l.client.PollFetches(wait)
	defer l.client.AllowRebalance()
	defer l.client.Release(fetches)

	done := false
	fetches.EachError(func(topic string, partition int32, err error) {
		switch {
		case errors.Is(err, consumer.ErrDone):
			done = true
		case err != wait.Err(): //nolint:errorlint // a poll returns it bare, and a failure may wrap another
			l.triage.sort(partitionKey{topic, partition}, err)
		}
	})
	done = l.triage.givesUp() || done

	began := time.Now()
	if err := l.out.print(fetches); errors.Is(err, syscall.EPIPE) {
		return errPipeClosed
	} else if err != nil {
		return fmt.Errorf("writing the records: %w", err)
	}
	l.triage.excuse(time.Since(began))
	if err := l.ledger.written(l.client, fetches, l.triage.held); err != nil || !done {
		return err
	}
	return consumer.ErrDone
}
