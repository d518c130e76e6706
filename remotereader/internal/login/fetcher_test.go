package login

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestFetchOutlivesItsCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetcher Fetcher[int]
		fetches := 0
		fetch := func(ctx context.Context) (int, error) {
			fetches++
			time.Sleep(7 * time.Second)
			return fetches, ctx.Err()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := fetcher.Get(ctx, fetch); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the impatient caller got %v", err)
		}
		time.Sleep(time.Minute)
		for want := 1; want <= 2; want++ {
			if token, err := fetcher.Get(t.Context(), fetch); token != want || err != nil {
				t.Errorf("got token %d and %v, want %d", token, err, want)
			}
		}
	})
}

func TestHungFetchIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetcher Fetcher[int]
		hung, start := make(chan int), time.Now()
		defer close(hung)
		_, err := fetcher.Get(t.Context(), func(context.Context) (int, error) { return <-hung, nil })
		if !errors.Is(err, ErrTimeLimit) || time.Since(start) != TimeLimit {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		if token, err := fetcher.Get(t.Context(), func(context.Context) (int, error) { return 2, nil }); token != 2 {
			t.Errorf("the next fetch gave %d and %v", token, err)
		}
	})
}
