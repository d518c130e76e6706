// Package target talks to the cluster that is copied to: it describes and creates topics, knows what they
// would refuse, and reads back what they hold. It retries whatever time may cure.
package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
)

// BrokerTimeout is how long a broker has to answer a request that is not worth waiting for.
const BrokerTimeout = 5 * time.Second

// A Cluster is the target's cluster.
type Cluster struct {
	client       *kgo.Client
	Admin        *kadm.Client
	connection   []kgo.Opt
	throttle     *throttle // of every client that is made from connection
	StallTimeout time.Duration
	Log          input.Log
}

// Connect fails at once if no broker can be reached, or if they refuse the login.
func Connect(ctx context.Context, connection []kgo.Opt, stallTimeout time.Duration, log input.Log) (*Cluster, error) {
	quota := &throttle{log: log}
	connection = append(slices.Clone(connection), kgo.DialTimeout(BrokerTimeout), kgo.MetadataMinAge(RetryPause), kgo.WithHooks(quota))
	client, err := kgo.NewClient(connection...)
	if err != nil {
		return nil, fmt.Errorf("the target cluster: %w", err)
	}
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("no broker of the target cluster answers (see topiccopy.Options.Connection): %w", err)
	}
	return &Cluster{client: client, Admin: kadm.NewClient(client), connection: connection, throttle: quota, StallTimeout: stallTimeout, Log: log}, nil
}

// Close leaves the clients from NewClient to their owners.
func (c *Cluster) Close() { c.client.Close() }

// NewClient returns a client with connections of its own, which it makes when it first needs them.
func (c *Cluster) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.connection, opts)...)
}

// A Span is the offsets [Start, End) of a partition.
type Span struct{ Start, End int64 }

// Offsets returns each partition's log start offset and high watermark.
func (c *Cluster) Offsets(ctx context.Context, name string) (spans map[int32]Span, err error) {
	err = c.Retry(ctx, "listing the offsets of "+name, func(ctx context.Context) (err error) {
		spans, err = c.listOffsets(ctx, name)
		return err
	})
	return spans, err
}

func (c *Cluster) listOffsets(ctx context.Context, name string) (map[int32]Span, error) {
	starts, startsErr := c.Admin.ListStartOffsets(ctx, name)
	ends, endsErr := c.Admin.ListEndOffsets(ctx, name)
	if err := cmp.Or(startsErr, endsErr, starts.Error(), ends.Error()); err != nil {
		return nil, err
	}
	if len(ends[name]) == 0 { // it must not pass for an empty topic
		return nil, kerr.UnknownTopicOrPartition
	}
	spans := make(map[int32]Span)
	for partition, end := range ends[name] {
		spans[partition] = Span{starts[name][partition].Offset, end.Offset}
	}
	return spans, nil
}
