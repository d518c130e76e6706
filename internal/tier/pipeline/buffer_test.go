package pipeline

import "testing"

// Segments of just over half a piece once took twice the memory that the budget counted.
func TestABufferIsLittleLargerThanWhatTheBudgetCounts(t *testing.T) {
	for _, memory := range []int64{256 << 10, 333_333} { // the second piece size does not divide evenly
		e := New(Config{Memory: memory, Reuse: true})
		for n := range 2 * e.pieceSize {
			b := e.newBuffer(n)
			if size := int64(cap(b.data)); int64(len(b.data)) != n || size < withSpare(n) || size > withSpare(n+n/4+1) {
				t.Fatalf("with pieces of %d, a buffer for %d bytes has length %d and capacity %d", e.pieceSize, n, len(b.data), size)
			}
			b.release()
		}
	}
}
