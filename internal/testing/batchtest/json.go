package batchtest

import (
	"math/rand/v2"
	"strconv"
)

var jsonFields = []struct {
	name   string
	values []string // nil for a number
}{
	{"order_id", nil},
	{"status", []string{"created", "paid", "packed", "shipped", "delivered", "returned"}},
	{"customer", nil},
	{"region", []string{"eu-west", "eu-north", "us-east", "us-west", "ap-south"}},
	{"amount", nil},
	{"currency", []string{"EUR", "USD", "GBP", "JPY"}},
	{"item", nil},
	{"channel", []string{"web", "mobile", "store", "partner"}},
}

// JSONValue returns exactly size bytes that look like a JSON object, cut to
// fit. lz4 shrinks a batch of them about 2.4 times.
func JSONValue(r *rand.Rand, size int) []byte {
	b := append(make([]byte, 0, size+32), '{')
	for i := 0; len(b) < size; i++ {
		f := jsonFields[i%len(jsonFields)]
		b = append(append(append(b, '"'), f.name...), `":`...)
		if f.values == nil {
			b = strconv.AppendInt(b, r.Int64N(1e14), 10)
		} else {
			b = append(append(append(b, '"'), f.values[r.IntN(len(f.values))]...), '"')
		}
		b = append(b, ',')
	}
	if size > 0 {
		b[size-1] = '}'
	}
	return b[:size:size]
}
