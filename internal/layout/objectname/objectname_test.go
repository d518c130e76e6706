package objectname

import (
	"strconv"
	"testing"
)

// Whatever a parser accepts must name the same object when written again.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"00000000000000001234-adh9f8BMS4anaUnD8KWfWg", "00000000000000001234--dh9f8BMS4an-UnD8KWfWg",
		"00000000000000001234-adh9f8BMS4anaUnD8KWfWh", "00000000000000001234", "+0000000000000001234",
		"99999999999999999999", "1234", "07", "-1", "2147483648",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := ParseStem(text); ok && Stem(s) != text {
			t.Errorf("stem became %q", Stem(s))
		}
		if s, ok := ParseOffset(text); ok && Offset(s.StartOffset) != text {
			t.Errorf("offset became %d", s.StartOffset)
		}
		if index, ok := ParsePartition(text); ok && (index < 0 || strconv.Itoa(int(index)) != text) {
			t.Errorf("partition became %d", index)
		}
	})
}
