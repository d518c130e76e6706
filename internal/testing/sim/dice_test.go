package sim

import "math/rand/v2"

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between includes both ends.
func (d dice) between(low, high int64) int64 { return low + d.Int64N(high-low+1) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// An action is one kind of step, with its share of the draws.
type action struct {
	weight int
	do     func()
}

// when returns weight if cond holds, and otherwise 0.
func when(cond bool, weight int) int {
	if cond {
		return weight
	}
	return 0
}

func (d dice) act(actions ...action) {
	total := 0
	for _, a := range actions {
		total += a.weight
	}
	n := d.IntN(total)
	for _, a := range actions {
		if n -= a.weight; n < 0 {
			a.do()
			return
		}
	}
}
