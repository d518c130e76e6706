package consumer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/recordbatch"
)

type (
	rebalanceFunc = func(context.Context, *kgo.Client, map[string][]int32)
	adjustFunc    = func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error)
)

// settings are the user's kgo options, as franz-go understands them.
type settings struct {
	topics, excluded []string
	regex            bool
	pinned           map[string]map[int32]kgo.Offset
	start, reset     kgo.Offset
	autoCreate       bool
	metadataMaxAge   time.Duration
	deletedAfter     time.Duration

	committed     bool
	keepControl   bool
	keepRetryable bool
	skipCRC       bool
	decompressor  kgo.Decompressor // our own codecs, unless the user has given others

	group, shareGroup       string
	mode                    commitMode
	autocommitInterval      time.Duration
	blockRebalance          bool
	assigned, revoked, lost rebalanceFunc
	adjust                  adjustFunc
	onCommit                commitFunc

	given  []kgo.Opt
	logger kgo.Logger // may be nil
	hooks  hooks

	fetch fetchSettings
}

// fetchSettings are what a private client needs to fetch as the user's would.
type fetchSettings struct {
	opts                   []kgo.Opt
	seeds                  []string
	maxBytes, maxPartBytes int32
	maxWait                time.Duration
	dial                   rawfetch.DialFunc
	maxReadBytes           int32
}

// readSettingsAt is readSettings for a client whose ranges may record an isolation
// level. That level is then the default, and the only one allowed.
func readSettingsAt(isolation string, opts []kgo.Opt) (settings, error) {
	level := kgo.ReadUncommitted()
	if isolation == readCommitted {
		level = kgo.ReadCommitted()
	}
	s, err := readSettings(slices.Concat([]kgo.Opt{kgo.FetchIsolationLevel(level)}, opts))
	if s.given = slices.Clone(opts); err == nil && isolation != "" && isolation != s.isolation() {
		err = fmt.Errorf("kgo.FetchIsolationLevel is %s, but the ranges were made for %s", s.isolation(), isolation)
	}
	return s, err
}

// isolation returns the level as a [Range] records it.
func (s *settings) isolation() string {
	if s.committed {
		return readCommitted
	}
	return readUncommitted
}

// readSettings lets franz-go apply the options, and stops it at the first
// OnNewClient hook: by then it has validated them and filled in defaults, but
// has not wrapped the callbacks, started anything, or called the user's hooks.
func readSettings(opts []kgo.Opt) (s settings, err error) {
	peek := peekHook(func(cl *kgo.Client) {
		s, err = settingsOf(cl)
		runtime.Goexit()
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err = kgo.NewClient(slices.Concat([]kgo.Opt{kgo.WithHooks(peek)}, opts, []kgo.Opt{kgo.WithContext(context.Background())})...)
	}()
	<-done
	return s, err
}

type peekHook func(*kgo.Client)

func (h peekHook) OnNewClient(cl *kgo.Client) { h(cl) }

// An optionReader reads options by name, and remembers any that it could not.
type optionReader struct {
	cl     *kgo.Client
	unread []string
}

// read stores an option's value through ptr, which must point to its type.
func (r *optionReader) read(name string, ptr reflect.Value) {
	values := r.cl.OptValues(name)
	switch {
	case len(values) > 0 && values[0] == nil:
	case len(values) > 0 && reflect.TypeOf(values[0]).AssignableTo(ptr.Type().Elem()):
		ptr.Elem().Set(reflect.ValueOf(values[0]))
	default:
		r.unread = append(r.unread, name)
	}
}

func settingsOf(cl *kgo.Client) (s settings, err error) {
	var (
		isolation               int8
		disabled, greedy, marks bool
		transactionalID         string
		decompressLimit         int
		userHooks               []kgo.Hook
	)
	r, to := optionReader{cl: cl}, reflect.ValueOf
	for name, ptr := range map[string]reflect.Value{
		"ConsumeTopics": to(&s.topics), "ConsumeExcludeTopics": to(&s.excluded), "ConsumeRegex": to(&s.regex),
		"ConsumePartitions": to(&s.pinned), "ConsumeStartOffset": to(&s.start), "ConsumeResetOffset": to(&s.reset),
		"AllowAutoTopicCreation": to(&s.autoCreate), "MetadataMaxAge": to(&s.metadataMaxAge),
		"ConsiderMissingTopicDeletedAfter": to(&s.deletedAfter),
		"FetchIsolationLevel":              to(&isolation), "KeepControlRecords": to(&s.keepControl),
		"KeepRetryableFetchErrors": to(&s.keepRetryable),
		"WithDecompressor":         to(&s.decompressor), "MaxDecompressBatchBytes": to(&decompressLimit),
		"ConsumerGroup": to(&s.group), "ShareGroup": to(&s.shareGroup), "TransactionalID": to(&transactionalID),
		"DisableAutoCommit": to(&disabled), "GreedyAutoCommit": to(&greedy), "AutoCommitMarks": to(&marks),
		"BlockRebalanceOnPoll": to(&s.blockRebalance), "AdjustFetchOffsetsFn": to(&s.adjust),
		"OnPartitionsAssigned": to(&s.assigned), "OnPartitionsRevoked": to(&s.revoked), "OnPartitionsLost": to(&s.lost),
		"AutoCommitCallback": to(&s.onCommit), "WithLogger": to(&s.logger), "WithHooks": to(&userHooks),
		"FetchMaxBytes": to(&s.fetch.maxBytes), "FetchMaxPartitionBytes": to(&s.fetch.maxPartBytes),
		"AutoCommitInterval": to(&s.autocommitInterval),
		"FetchMaxWait":       to(&s.fetch.maxWait), "SeedBrokers": to(&s.fetch.seeds),
		"Dialer": to(&s.fetch.dial), "BrokerMaxReadBytes": to(&s.fetch.maxReadBytes), "DisableFetchCRCValidation": to(&s.skipCRC),
	} {
		r.read(name, ptr)
	}
	s.committed = isolation == 1
	s.hooks = sortHooks(userHooks)
	s.fetch.opts = copyOptions(&r)
	if s.committed {
		s.fetch.opts = append(s.fetch.opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if reflect.TypeOf(s.decompressor) == reflect.TypeOf(kgo.DefaultDecompressor()) {
		s.decompressor = recordbatch.Codecs{Limit: decompressLimit}
	}
	switch {
	case disabled || transactionalID != "":
		s.mode = commitManual
	case greedy:
		s.mode = commitGreedy
	case marks:
		s.mode = commitMarks
	}
	if len(r.unread) > 0 {
		slices.Sort(r.unread)
		return s, fmt.Errorf("this version of franz-go does not show the options %v as ktier expects: upgrade ktier, or use the franz-go version that it requires", r.unread)
	}
	if s.shareGroup != "" {
		return s, errors.New("kgo.ShareGroup is not supported: a share group's state lives in the broker, which must hand out every record itself")
	}
	return s, nil
}

// copyOptions returns the options, apart from hooks and the dialer, that say how to reach the
// brokers and how to fetch from them.
func copyOptions(r *optionReader) (opts []kgo.Opt) {
	copyValue := func(name string, constructor reflect.Value) {
		arg := reflect.New(constructor.Type().In(0))
		r.read(name, arg)
		call := constructor.Call
		if constructor.Type().IsVariadic() {
			call = constructor.CallSlice
		}
		if value := arg.Elem(); !value.IsZero() || value.CanInt() {
			opts = append(opts, call([]reflect.Value{value})[0].Interface().(kgo.Opt))
		}
	}
	of := reflect.ValueOf
	for name, constructor := range map[string]reflect.Value{
		"ClientID": of(kgo.ClientID), "Rack": of(kgo.Rack), "WithLogger": of(kgo.WithLogger),
		"MaxVersions": of(kgo.MaxVersions), "MinVersions": of(kgo.MinVersions),
		"RequestTimeoutOverhead": of(kgo.RequestTimeoutOverhead), "ConnIdleTimeout": of(kgo.ConnIdleTimeout),
		"RetryBackoffFn": of(kgo.RetryBackoffFn), "RetryTimeoutFn": of(kgo.RetryTimeoutFn),
		"BrokerMaxWriteBytes": of(kgo.BrokerMaxWriteBytes), "BrokerMaxReadBytes": of(kgo.BrokerMaxReadBytes),
		"MetadataMaxAge": of(kgo.MetadataMaxAge), "MetadataMinAge": of(kgo.MetadataMinAge),
		"ConsiderMissingTopicDeletedAfter": of(kgo.ConsiderMissingTopicDeletedAfter),
		"OnRebootstrapRequired":            of(kgo.OnRebootstrapRequired),
		"FetchMinBytes":                    of(kgo.FetchMinBytes), "MaxConcurrentFetches": of(kgo.MaxConcurrentFetches),
		"ConsumePreferringLagFn":          of(kgo.ConsumePreferringLagFn),
		"RecheckPreferredReplicaInterval": of(kgo.RecheckPreferredReplicaInterval),
	} {
		copyValue(name, constructor)
	}
	for name, flag := range map[string]kgo.Opt{
		"AlwaysRetryEOF": kgo.AlwaysRetryEOF(), "DisableFetchSessions": kgo.DisableFetchSessions(),
		"KeepRetryableFetchErrors": kgo.KeepRetryableFetchErrors(),
	} {
		var set bool
		if r.read(name, of(&set)); set {
			opts = append(opts, flag)
		}
	}
	var mechanisms []sasl.Mechanism
	r.read("SASL", of(&mechanisms))
	var borrowed []sasl.Mechanism
	for _, mechanism := range mechanisms {
		borrowed = append(borrowed, borrowedMechanism{mechanism})
	}
	opts = append(opts, kgo.SASL(borrowed...))
	var retries int64
	r.read("RequestRetries", of(&retries))
	opts = append(opts, kgo.RequestRetries(int(retries)))
	if software := r.cl.OptValues(kgo.SoftwareNameAndVersion); len(software) == 2 {
		opts = append(opts, kgo.SoftwareNameAndVersion(fmt.Sprint(software[0]), fmt.Sprint(software[1])))
	}
	return opts
}

// A borrowedMechanism hides a mechanism's Close, which the embedded client calls.
type borrowedMechanism struct{ sasl.Mechanism }

// Opts returns the options that the client was made with.
func (c *Client) Opts() []kgo.Opt { return c.given }
