package topiccopy

import (
	"runtime"
	"sync"
)

// cores limits how many batches are compressed at once, and leaves a core free while any is being sent. Go
// looks at its sockets only every 10 ms while all its cores are busy, which would hold up each request.
type cores struct {
	mu                   sync.Mutex
	changed              sync.Cond
	all                  int
	compressing, sending int
}

func newCores() *cores {
	c := &cores{all: max(runtime.GOMAXPROCS(0), 2)}
	c.changed.L = &c.mu
	return c
}

// compress waits for a core.
func (c *cores) compress() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.compressing+min(c.sending, 1) >= c.all {
		c.changed.Wait()
	}
	c.compressing++
	return func() { c.leave(&c.compressing) }
}

// send never waits.
func (c *cores) send() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sending++
	return func() { c.leave(&c.sending) }
}

func (c *cores) leave(count *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*count--
	c.changed.Signal()
}
