package fallback

// A Reason says why storage could not serve an offset. Its text is stable, and
// suits a metric label.
type Reason string

const (
	// Missing means that an object of the segment is not in the bucket.
	Missing Reason = "missing"
	// Denied means that the bucket refused the credentials.
	Denied Reason = "denied"
	// Expired means that the credentials ran out and could not be renewed.
	Expired Reason = "expired"
	// Throttled means that the bucket kept throttling at the lowest parallelism.
	Throttled Reason = "throttled"
	// Archived means that the object is in a storage class that must be restored first.
	Archived Reason = "archived"
	// Unavailable means that the network or the service failed, or stalled.
	Unavailable Reason = "unavailable"
	// Corrupt means that the bytes failed a checksum or contradict the metadata.
	Corrupt Reason = "corrupt"
	// Unsupported means that the segment's format, key or size is not one we can read.
	Unsupported Reason = "unsupported"
	// Unlocated means that no locator could name a segment that holds the offset.
	Unlocated Reason = "unlocated"
	// Undecided means that nothing proves whether a transaction committed or aborted.
	Undecided Reason = "undecided"
)
