package embedded

// Stats count, over all brokers, what clients have asked of the tier.
type Stats struct {
	// RemoteBytes is the size of the batches served from below the local log
	// start, and LocalTieredBytes of those served that are both tiered and local.
	RemoteBytes, LocalTieredBytes int64

	// RemoteFetches counts each partition of a fetch that was a remote read,
	// and FailedRemoteFetches those of them that FailRemoteReads failed.
	RemoteFetches, FailedRemoteFetches int64

	// RemoteTimestampLookups counts ListOffsets lookups by time that landed
	// below the local log start.
	RemoteTimestampLookups int64

	// LatestTieredLookups counts ListOffsets lookups of timestamp -5, which
	// brokers before 3.9 lack.
	LatestTieredLookups int64

	// Fetches counts Fetch requests, and Locations the KIP-1248 locations given.
	Fetches, Locations int64
}

// Stats returns the counts since the start or the last ResetStats.
func (c *Cluster) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// ResetStats sets the counts to zero.
func (c *Cluster) ResetStats() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats = Stats{}
}

// TieredBytesServed returns RemoteBytes and LocalTieredBytes of Stats.
func (c *Cluster) TieredBytesServed() (remote, local int64) {
	s := c.Stats()
	return s.RemoteBytes, s.LocalTieredBytes
}

func (s *Stats) addFetch(f Stats) {
	s.RemoteBytes += f.RemoteBytes
	s.LocalTieredBytes += f.LocalTieredBytes
	s.RemoteFetches += f.RemoteFetches
	s.FailedRemoteFetches += f.FailedRemoteFetches
	s.Locations += f.Locations
}
