package cli

import "testing"

func TestABegunRecordCountsOnceThroughTwoRebalances(t *testing.T) {
	// Of three records, the sink has taken the first and a byte of the second.
	out := &output{buf: []byte("a\nb\nc\n"), ends: []int{2, 4, 6}, sent: 3, whole: 1, total: 3, written: 1}
	l := loop{out: out, taken: 3}
	for rebalance := range 2 {
		if l.dropUnwritten(); l.taken != 2 {
			t.Errorf("after rebalance %d, %d records count towards -n, want 2", rebalance+1, l.taken)
		}
	}
}
