package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/storeurl"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/pinterest"
)

var (
	layouts    = []string{"aiven", "kafka-local", "pinterest"}
	isolations = []string{"read_uncommitted", "read_committed"}
)

// sourceFlags say what to read and where it is. Every subcommand has them.
type sourceFlags struct {
	brokers  []string
	noBroker bool
	security security

	storage, layout string
	keys            []string
	entropyBits     int

	topic      string
	topicID    remotereader.UUID
	partitions []int32 // rising; nil for all
	isolation  string
}

func (s *sourceFlags) register(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(listed(&s.brokers, "host:port,...", parseBroker), "brokers", "seed brokers")
	f.BoolVar(&s.noBroker, "no-broker", false, "read the bucket alone, for when the cluster is lost")
	f.StringVar(&s.storage, "storage", "", "the tier's `URL`: s3://bucket/prefix, gs://bucket/prefix, azblob://container/prefix or file:///folder")
	f.Var(parsed(&s.layout, "name", layouts[0], oneOf(layouts...)), "layout", "what wrote the bucket: "+strings.Join(layouts, ", "))
	f.StringArrayVar(&s.keys, "key", nil, "RSA private key of an encrypted bucket, as `ID=FILE`; may repeat")
	f.IntVar(&s.entropyBits, "entropy-bits", 0, "the uploader's prefix entropy, with --layout pinterest")
	f.Var(parsed(&s.topic, "name", "", s.parseTopic), "topic", "the topic")
	f.Var(parsed(&s.topicID, "id", "", remotereader.ParseUUID), "topic-id", "with --no-broker, chooses between topics that had the same name")
	f.Var(listed(&s.partitions, "n,...", parsePartition), "partitions", "only these partitions")
	f.Var(parsed(&s.isolation, "level", isolations[0], oneOf(isolations...)), "isolation", strings.Join(isolations, " or "))
	suggest(cmd, "layout", layouts...)
	suggest(cmd, "isolation", isolations...)
	s.security.register(cmd)
}

func (s *sourceFlags) parseTopic(text string) (string, error) {
	if s.topic != "" && s.topic != text || strings.Contains(text, ",") {
		return "", errors.New("one run reads one topic")
	}
	return nonEmpty(text)
}

// validate leaves it to the subcommand to require a topic.
func (s *sourceFlags) validate(cmd *cobra.Command) error {
	slices.Sort(s.partitions)
	s.partitions = slices.Compact(s.partitions)
	switch {
	case !s.noBroker && len(s.brokers) == 0:
		return errors.New("give --brokers, or --no-broker to read the bucket alone")
	case s.storage == "":
		return errors.New("give --storage, the URL of the bucket that the brokers tier to")
	case given(cmd, "entropy-bits") && s.layout != "pinterest":
		return errors.New("--entropy-bits needs --layout pinterest")
	case s.entropyBits > 128:
		return errors.New("--entropy-bits is at most 128")
	}
	return cmp.Or(
		exclude(cmd, "no-broker", "it reads the bucket alone", "brokers"),
		need(cmd, "no-broker", "topic-id"),
		s.security.validate(cmd))
}

// A source is what sourceFlags name, opened.
type source struct {
	*sourceFlags
	store  storeurl.Opened
	reader remotereader.SegmentLister

	// connection is how a kgo.Client reaches the brokers.
	connection []kgo.Opt
}

// open reads the files that the flags name. It makes no request.
func (s *sourceFlags) open(ctx context.Context) (src *source, err error) {
	src = &source{sourceFlags: s}
	keys, err := readKeys(s.keys)
	if err != nil {
		return nil, err
	}
	if !s.noBroker {
		if src.connection, err = s.security.options(); err != nil {
			return nil, err
		}
		src.connection = append(src.connection, kgo.SeedBrokers(s.brokers...), kgo.ClientID("ktier"))
	}
	if src.store, err = s.openStore(ctx); err != nil {
		return nil, err
	}
	switch store, prefix := src.store.Store, src.store.Prefix; s.layout {
	case "aiven":
		src.reader = aiven.New(store, aiven.Options{Prefix: prefix, Keys: keys})
	case "kafka-local":
		src.reader = kafkalocal.New(store, kafkalocal.Options{Prefix: prefix})
	case "pinterest":
		src.reader = pinterest.New(store, pinterest.Options{Prefix: prefix, EntropyBits: s.entropyBits})
	}
	return src, nil
}

// openStore keeps a Pinterest cluster's name in the prefix. A file store would
// otherwise take that folder as its root.
func (s *sourceFlags) openStore(ctx context.Context) (storeurl.Opened, error) {
	address := strings.TrimSpace(s.storage)
	if s.layout != "pinterest" || !strings.HasPrefix(strings.ToLower(address), "file:///") || strings.Contains(address, "?") {
		return storeurl.Open(ctx, address)
	}
	parent, cluster := path.Split(strings.TrimRight(address, "/"))
	opened, err := storeurl.Open(ctx, parent)
	if err != nil {
		return opened, err
	}
	opened.Prefix, err = url.PathUnescape(cluster)
	return opened, err
}

func (s *source) close() { s.store.Close() }

// options are those of a consumer, apart from what it consumes.
func (s *source) options() []kgo.Opt {
	opts := slices.Clone(s.connection)
	if s.isolation == "read_committed" {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if s.noBroker {
		opts = append(opts, consumer.NoBroker())
	}
	if s.topicID != (remotereader.UUID{}) {
		opts = append(opts, consumer.TopicID(s.topic, s.topicID))
	}
	return opts
}

func readKeys(flags []string) (map[string]*rsa.PrivateKey, error) {
	keys := make(map[string]*rsa.PrivateKey)
	for _, flag := range flags {
		id, file, _ := strings.Cut(flag, "=")
		id, file = strings.TrimSpace(id), strings.TrimSpace(file)
		if id == "" || file == "" || strings.Contains(flag, "-----BEGIN") {
			return nil, errors.New("--key takes ID=FILE: the key's ID in the broker's settings, and the path of a PEM file")
		}
		if keys[id] != nil {
			return nil, fmt.Errorf("--key %s is given twice", id)
		}
		data, err := readText(file)
		if err != nil {
			return nil, fmt.Errorf("--key %s: %w", id, err)
		}
		if keys[id], err = aiven.ParseKey(data); err != nil {
			return nil, fmt.Errorf("--key %s: %s: %w", id, file, err)
		}
	}
	return keys, nil
}

// readText reads a file that holds a secret. Its error leaves out the name, in
// case the secret itself was given.
func readText(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the file: %w", pathErr.Err)
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), err
}
