package recordbatch

// These show the tests the memory behind a Slab.

func (s *Slab) Size() int64         { return s.memory.Size() }
func (s *Slab) Decompressed() int64 { return s.memory.Decompressed() }
func (s *Slab) Poison()             { s.memory.Poison() }

func (s *Slab) Reserve(records, decompressedBytes int) {
	s.memory.Records = s.Records
	s.memory.Reserve(records, decompressedBytes)
	s.Records = s.memory.Records
}
