package logformat

const (
	maxInternedKeys    = 1024
	maxInternedKeySize = 256
	internedKeyCost    = 48 // a map entry, roughly
)

// A keyTable turns header keys into strings, allocating once for a key that
// repeats. The strings are copies, so they outlive the slab's reuse.
type keyTable struct {
	// recent holds the last key seen at each place among a record's headers,
	// which usually spares the map lookup.
	recent   [16]string
	interned map[string]string

	internedSize int64
	looseSize    int64 // of keys that only records refer to
}

func (t *keyTable) intern(key []byte, place int) string {
	if len(key) > maxInternedKeySize {
		t.looseSize += int64(len(key))
		return string(key)
	}
	recent := &t.recent[uint(place)%uint(len(t.recent))]
	if *recent == string(key) {
		return *recent
	}
	s, ok := t.interned[string(key)]
	if !ok {
		if t.interned == nil {
			t.interned = make(map[string]string)
		} else if len(t.interned) == maxInternedKeys {
			clear(t.interned)
			t.looseSize += t.internedSize
			t.internedSize = 0
		}
		s = string(key)
		t.interned[s] = s
		t.internedSize += int64(len(s))
	}
	*recent = s
	return s
}

func (t *keyTable) reset() { t.looseSize = 0 }

func (t *keyTable) size() int64 {
	return t.internedSize + t.looseSize + int64(len(t.interned))*internedKeyCost
}
