// Package recordbatch turns the bytes of a Kafka log segment into records. It
// frames and checks batches, decodes them into the records that franz-go would
// give, filters aborted transactions, and parses a segment's indexes.
//
// It does no I/O. Bad input gives an error that matches [ErrCorrupt] or
// [ErrUnsupported], never a panic. One batch may have 512 MiB as stored, 1 GiB
// when decompressed, and 2^24 records and headers; an index may have 256 MiB.
package recordbatch
