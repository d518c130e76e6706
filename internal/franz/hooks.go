package franz

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// Hooks are the user's, by kind.
type Hooks struct {
	Connect    []kgo.HookBrokerConnect
	Disconnect []kgo.HookBrokerDisconnect
	Write      []kgo.HookBrokerWrite
	Read       []kgo.HookBrokerRead
	E2E        []kgo.HookBrokerE2E
	Throttle   []kgo.HookBrokerThrottle
	BatchRead  []kgo.HookFetchBatchRead
	Buffered   []kgo.HookFetchRecordBuffered
	Unbuffered []kgo.HookFetchRecordUnbuffered
}

func hooksOf[H kgo.Hook](all []kgo.Hook) (some []H) {
	for _, hook := range all {
		if h, ok := hook.(H); ok {
			some = append(some, h)
		}
	}
	return some
}

func sortHooks(all []kgo.Hook) Hooks {
	return Hooks{
		Connect: hooksOf[kgo.HookBrokerConnect](all), Disconnect: hooksOf[kgo.HookBrokerDisconnect](all),
		Write: hooksOf[kgo.HookBrokerWrite](all), Read: hooksOf[kgo.HookBrokerRead](all),
		E2E: hooksOf[kgo.HookBrokerE2E](all), Throttle: hooksOf[kgo.HookBrokerThrottle](all),
		BatchRead: hooksOf[kgo.HookFetchBatchRead](all),
		Buffered:  hooksOf[kgo.HookFetchRecordBuffered](all), Unbuffered: hooksOf[kgo.HookFetchRecordUnbuffered](all),
	}
}

// FireBuffered tells the hooks that records are waiting for a poll.
func (h *Hooks) FireBuffered(records []*kgo.Record) {
	for _, hook := range h.Buffered {
		for _, r := range records {
			hook.OnFetchRecordBuffered(r)
		}
	}
}

// FireUnbuffered tells the hooks that records were polled, or dropped.
func (h *Hooks) FireUnbuffered(records []*kgo.Record, polled bool) {
	for _, hook := range h.Unbuffered {
		for _, r := range records {
			hook.OnFetchRecordUnbuffered(r, polled)
		}
	}
}
