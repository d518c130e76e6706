package locate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ktier/ktier/internal/layouts"
	"github.com/ktier/ktier/internal/site"
	"github.com/ktier/ktier/remotereader"
)

// StoredTopic returns the one incarnation of a topic that is to be read with no
// broker.
func (f *Finder) StoredTopic(ctx context.Context, name string) (remotereader.StoredTopic, error) {
	f.mu.Lock()
	topic, ok := f.stored[name]
	f.mu.Unlock()
	if ok {
		return topic, nil
	}
	all, err := f.lister.ListTopic(ctx, name)
	if err != nil {
		return topic, fmt.Errorf("%w: %w", ErrBucket, err)
	}
	ids := make([]string, len(all))
	for i, t := range all {
		ids[i] = t.ID.String()
	}
	want, chosen := f.TopicIDs[name]
	i := slices.IndexFunc(all, func(t remotereader.StoredTopic) bool {
		return !chosen || t.ID == want || t.ID == remotereader.UUID{}
	})
	switch {
	case len(all) == 0:
		if key, _ := f.icebergManifest(ctx, name); key != "" { // it only improves the message
			return topic, fmt.Errorf("%w: it has topic %q only in the plugin's Iceberg format, as %s shows: %w", ErrBucket, name, key, remotereader.ErrUnsupported)
		}
		return topic, fmt.Errorf("%w: it holds no topic %q: check the name, the key prefix and the layout", ErrBucket, name)
	case i < 0:
		return topic, fmt.Errorf("%w: topic %q has no ID %s there, only %s", ErrBucket, name, want, strings.Join(ids, ", "))
	case len(all) > 1 && !chosen:
		return topic, fmt.Errorf("%w: topic %q was deleted and created again, and is there under the IDs %s: "+
			"choose one with --topic-id or consumer.TopicID", ErrBucket, name, strings.Join(ids, " and "))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stored[name] = all[i]
	return all[i], nil
}

// icebergManifest returns the key of a segment of the topic in Aiven's Iceberg
// format, or "". It searches once for all the topic's partitions.
func (f *Finder) icebergManifest(ctx context.Context, topic string) (string, error) {
	at, ours := site.Of(f.Reader)
	if !ours {
		return "", nil
	}
	if err := f.searching.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer f.searching.Release(1)
	key, searched := f.iceberg[topic]
	if !searched {
		var err error
		if key, err = layouts.FindIcebergManifest(ctx, at, topic); err != nil {
			return "", err
		}
		f.iceberg[topic] = key
	}
	return key, nil
}
