package embedded

import (
	"crypto/rsa"
	"crypto/tls"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

// Options configure a cluster. The zero value gives one stock broker on
// loopback, and a plain Aiven bucket behind an S3 server.
type Options struct {
	// Brokers is the number of brokers, 1 by default. Their IDs count from 0.
	Brokers int

	// Kafka is passed to kfake. It must not hold kfake.ListenFn or kfake.TLS:
	// use InMemory and ServerTLS.
	Kafka []kfake.Opt

	// InMemory opens no socket and starts no S3 server, so that the cluster can
	// run inside a testing/synctest bubble. Clients need ClientOpts or Dial.
	InMemory bool

	// ServerTLS makes the brokers speak TLS, and ClientTLS is what ClientOpts
	// dials them with.
	ServerTLS, ClientTLS *tls.Config

	// SASL is how ClientOpts and the broker side log in, if Kafka enables SASL.
	SASL sasl.Mechanism

	// Layout writes the segments: an upload.Aiven, upload.KafkaLocal or
	// upload.Pinterest. The default is Aiven's under the prefix "tiered/", or
	// in Sidecar mode Pinterest's under "sidecar/embedded/".
	Layout upload.Layout

	// Keys and Retry configure Reader.
	Keys  map[string]*rsa.PrivateKey
	Retry remotereader.RetryPolicy

	// Metadata says how segments are announced.
	Metadata MetadataMode

	// MetadataPartitions is the metadata topic's partition count, 50 by default.
	MetadataPartitions int32

	// KIP1248 is the mode that every broker starts in.
	KIP1248 KIP1248Mode
}

// A MetadataMode says what the brokers write to __remote_log_metadata.
type MetadataMode int

const (
	// MetadataPlain writes what released brokers write.
	MetadataPlain MetadataMode = iota

	// MetadataKeyed writes the keyed records of KIP-1266, and tombstones after
	// a segment's deletion.
	MetadataKeyed

	// MetadataAbsent tiers with no metadata topic, as a broker with another
	// metadata store does.
	MetadataAbsent

	// Sidecar uploads behind the broker's back. There is no metadata topic and
	// no location, and Tier moves the log start instead of the local log start.
	Sidecar
)

func (o Options) withDefaults() Options {
	if o.Brokers == 0 {
		o.Brokers = 1
	}
	if o.MetadataPartitions == 0 {
		o.MetadataPartitions = 50
	}
	if o.Layout == nil {
		o.Layout = upload.Aiven{Prefix: "tiered/"}
		if o.Metadata == Sidecar {
			o.Layout = upload.Pinterest{Prefix: "sidecar/embedded/"}
		}
	}
	return o
}
