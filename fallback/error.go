package fallback

import "fmt"

// A StorageError is a failure of storage to give a partition its next offset.
type StorageError struct {
	Topic     string
	Partition int32

	// Offset is the next one that the partition needs.
	Offset int64

	// Object is the segment's key, if the failure got as far as one.
	Object string

	Reason Reason
	Err    error

	// BrokerErr is why the broker is not serving Offset either. It is nil if
	// the broker was not asked.
	BrokerErr error
}

func (e *StorageError) Error() string {
	text := fmt.Sprintf("reading %s-%d at offset %d from storage", e.Topic, e.Partition, e.Offset)
	if e.Object != "" {
		text += ", object " + e.Object
	}
	text += fmt.Sprintf(" (%s): %v", e.Reason, e.Err)
	if e.BrokerErr != nil {
		text += fmt.Sprintf("; and from the broker: %v", e.BrokerErr)
	}
	return text
}

// Unwrap returns the causes.
func (e *StorageError) Unwrap() []error {
	if e.BrokerErr == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.BrokerErr}
}
