package logformat

// The readers here take a position and return the next one, which is negative
// after a failure. They fail on a negative position, so a run of reads needs one
// check at its end. All are small enough to be inlined; keep them so.

// The most bits that the encoding of an int32 or an int64 carries.
const (
	bits32 = 35
	bits64 = 70
)

// varint reads a zigzag varint at b[i].
func varint(b []byte, i int, bits uint) (int64, int) {
	var u uint64
	for shift := uint(0); shift < bits && uint(i) < uint(len(b)); shift += 7 {
		c := b[i]
		i++
		u |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), i
		}
	}
	return 0, -1
}

// shortVarint is a fast varint for encodings of one or two bytes. It fails on longer ones.
func shortVarint(b []byte, i int) (int64, int) {
	if uint(i) < uint(len(b)) {
		u := int64(b[i])
		if i++; u < 0x80 {
			return u>>1 ^ -(u & 1), i
		}
		if uint(i) < uint(len(b)) && b[i] < 0x80 {
			return (u>>1&0x3f | int64(b[i])<<6) ^ -(u & 1), i + 1
		}
	}
	return 0, -1
}

// span reads n bytes at b[i], with their capacity clipped. A length of -1 is null.
func span(b []byte, i int, n int64) ([]byte, int) {
	if n == -1 {
		return nil, i
	}
	if i < 0 || uint64(n) > uint64(len(b)-i) {
		return nil, -1
	}
	end := i + int(n)
	return b[i:end:end], end
}
