package fallback

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Policy{
		"auto": Auto(), " AUTO ": Auto(), "Off": Off(), "0": Off(),
		"20MiB/s": Limit(20 << 20), "20 mib/S": Limit(20 << 20), "1.5MB": Limit(1_500_000),
	} {
		got, err := Parse(text)
		if err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
		if again, err := Parse(got.String()); err != nil || again != got {
			t.Errorf("%v does not survive String: %v, %v", got, again, err)
		}
	}
	for _, text := range []string{"", "on", "-5MB/s", "20MiB/h", "15EiB/s"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestDecide(t *testing.T) {
	type step struct {
		reason     Reason
		offset     int64
		progressed bool
		want       Action
	}
	for name, tc := range map[string]struct {
		policy   Policy
		noBroker bool
		steps    []step
	}{
		"an outage waits for recovery": {steps: []step{{Unavailable, 5, true, BrokerUntilRecovery}}},
		"damage gets a second look, then costs one segment": {steps: []step{
			{Corrupt, 5, true, Retry}, {Corrupt, 5, false, BrokerForSegment},
			{Corrupt, 900, true, Retry}, {Corrupt, 900, false, BrokerForSegment},
			{Archived, 1900, true, BrokerForSegment},
		}},
		"bad segments in a row blame the bucket": {steps: []step{
			{Denied, 0, false, BrokerForSegment}, {Denied, 100, false, BrokerForSegment},
			{Denied, 200, false, BrokerUntilRecovery},
		}},
		"off reports, and never retries in a loop": {policy: Off(), steps: []step{
			{Missing, 5, false, Retry}, {Missing, 5, false, Report}, {Missing, 5, false, Report},
		}},
		"no broker to turn to": {noBroker: true, steps: []step{{Unavailable, 5, false, Report}}},
	} {
		var h History
		for i, s := range tc.steps {
			f := Failure{Reason: s.reason, Offset: s.offset, Progressed: s.progressed, BrokerHasIt: !tc.noBroker}
			if got := tc.policy.Decide(&h, f); got != s.want {
				t.Errorf("%s: step %d gave action %d, want %d", name, i, got, s.want)
			}
		}
	}
}

func TestFlappingLengthensTheWait(t *testing.T) {
	var h History
	now := time.Unix(1e9, 0)
	fail := func(after time.Duration) int {
		now = now.Add(after)
		Auto().Decide(&h, Failure{Reason: Unavailable, Time: now, Progressed: true, BrokerHasIt: true})
		return h.Failures()
	}
	if got := []int{fail(0), fail(time.Second), fail(time.Second), fail(forgiveAfter)}; [4]int(got) != [4]int{1, 2, 3, 1} {
		t.Errorf("failures counted: %v", got)
	}
}

func TestBackoff(t *testing.T) {
	for _, tc := range []struct {
		failures int
		jitter   float64
		want     time.Duration
	}{{0, 0, firstWait}, {1, 0, firstWait}, {3, 0, 2 * time.Second}, {3, 1, time.Second}, {1000, 0, longestWait}} {
		if got := Backoff(tc.failures, tc.jitter); got != tc.want {
			t.Errorf("Backoff(%d, %v) = %v, want %v", tc.failures, tc.jitter, got, tc.want)
		}
	}
}
