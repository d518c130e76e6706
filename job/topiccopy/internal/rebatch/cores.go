package rebatch

import (
	"runtime"
	"sync"
)

// Cores limits how many batches are compressed at once, and leaves a core free while any is being sent. Go
// looks at its sockets only every 10 ms while all its cores are busy, which would hold up each request.
type Cores struct {
	mu                   sync.Mutex
	changed              sync.Cond
	all                  int
	compressing, sending int
}

// NewCores returns as many as Go uses, and at least two.
func NewCores() *Cores {
	c := &Cores{all: max(runtime.GOMAXPROCS(0), 2)}
	c.changed.L = &c.mu
	return c
}

// compress waits for a core.
func (c *Cores) compress() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.compressing+min(c.sending, 1) >= c.all {
		c.changed.Wait()
	}
	c.compressing++
	return func() { c.leave(&c.compressing) }
}

// Send notes that batches are being sent, and never waits.
func (c *Cores) Send() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sending++
	return func() { c.leave(&c.sending) }
}

func (c *Cores) leave(count *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*count--
	c.changed.Signal()
}
