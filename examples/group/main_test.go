package main

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
)

const partitions, records = 4, 4000

// A tally counts the lines that members print.
type tally struct {
	// Until permits is closed each line needs one, so the first member cannot finish alone.
	permits chan struct{}

	mu       sync.Mutex
	times    map[string]int
	byMember [2]int
}

type memberOutput struct {
	*tally
	member int
}

func (o memberOutput) Write(line []byte) (int, error) {
	<-o.permits
	o.mu.Lock()
	defer o.mu.Unlock()
	o.times[string(line)]++
	o.byMember[o.member]++
	return len(line), nil
}

// permitUntilPrinted lets one more line through at each call, until a member has printed.
func (t *tally) permitUntilPrinted(member int) func() bool {
	return func() bool {
		select {
		case t.permits <- struct{}{}:
		default:
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.byMember[member] > 0
	}
}

func (t *tally) reached(lines int) func() bool {
	return func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return len(t.times) >= lines
	}
}

func TestKIP848OnRealKafka(t *testing.T) {
	broker := realkafka.Start(t, realkafka.Options{Version: realkafka.V44, Properties: map[string]string{
		"group.consumer.heartbeat.interval.ms": "200", "group.consumer.min.heartbeat.interval.ms": "200",
	}})
	broker.FillTiered(t, "in", partitions, records)
	printed := &tally{permits: make(chan struct{}), times: make(map[string]int)}
	release := sync.OnceFunc(func() { close(printed.permits) })
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	defer release()
	for member := range 2 {
		wg.Go(func() {
			if err := run(ctx, []string{"-brokers", broker.Addr, "-dir", broker.TierDir, "-topic", "in", "-kip-848"}, memberOutput{printed, member}); err != nil {
				t.Error(err)
			}
		})
		polltest.Eventually(t, fmt.Sprint("member ", member, " has printed"), printed.permitUntilPrinted(member))
	}
	release()
	polltest.Eventually(t, "every record is printed", printed.reached(records))
	if groups, err := broker.Admin().DescribeConsumerGroups(ctx, "printer"); err != nil || len(groups["printer"].Members) != 2 {
		t.Errorf("the KIP-848 group is %+v, %v", groups, err)
	}
	stop()
	wg.Wait()

	for i := range records {
		if n := printed.times[fmt.Sprintf("%d %d %060d\n", i%partitions, i/partitions, i)]; n != 1 {
			t.Fatalf("record %d was printed %d times", i, n)
		}
	}
	commits, err := broker.Admin().FetchOffsets(t.Context(), "printer")
	for partition := range int32(partitions) {
		if commit := commits["in"][partition]; err != nil || commit.At != records/partitions || commit.LeaderEpoch != 0 {
			t.Errorf("partition %d has the commit %+v, %v", partition, commit, err)
		}
	}
}
