// Package upload turns a log segment into the objects that a broker's plugin
// would store, for the embedded cluster, simulations and benchmarks. It panics
// on a setting that the plugin would refuse.
package upload

import "github.com/ktier/ktier/remotereader"

// Files are what a broker hands to its plugin.
type Files struct {
	Log, OffsetIndex, TimeIndex []byte

	// TxnIndex is nil if the broker has no such file.
	TxnIndex []byte

	EpochIndex, Snapshot []byte
}

// An Object is one key of a bucket. Data may alias the Files it was made from.
type Object struct {
	Key  string
	Data []byte
}

// A Layout is the writing side of one plugin.
type Layout interface {
	// Objects returns a segment's objects in the order of their upload.
	Objects(segment remotereader.Segment, files Files) []Object
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
