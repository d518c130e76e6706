package consumer

import (
	"time"

	"github.com/ktier/ktier/internal/await"
)

const houseTick = 250 * time.Millisecond

// keepHouse does what no event prompts.
func (c *Client) keepHouse() {
	for await.Sleep(c.ctx, houseTick) {
		now := time.Now()
		c.mu.Lock()
		c.syncPauses(now)
		if len(c.paused) > 0 {
			for key, p := range c.partitions {
				if c.paused.has(key) && now.Sub(p.pausedSince) >= evictAfter && p.usesStorage() {
					p.restart()
				}
			}
		}
		if c.member != nil {
			c.member.followSeeks()
		}
		if len(c.pollers) > 0 && c.pollable(now) { // a refused seed is due again
			c.wake()
		}
		c.loans.forgetDropped()
		c.tailPump.tick()
		c.fallbackPump.tick()
		c.unlock()
	}
}
