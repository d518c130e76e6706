//go:build linux

package bench

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// decompress is zstd's own speed: it inflates the chunks of the Aiven logs in the
// folder r.Storage on every core, with no network and no copy.
func decompress(r role) error {
	paths, err := filepath.Glob(filepath.Join(r.Storage, "*", "*", "*.log"))
	if err != nil || len(paths) == 0 {
		return errors.Join(errors.New("no logs"), err)
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0))
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, path := range paths {
		group.Go(func() error { return decompressFile(decoder, path) })
	}
	return group.Wait()
}

func decompressFile(decoder *zstd.Decoder, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	stored, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED|syscall.MAP_POPULATE)
	if err != nil {
		return err
	}
	var chunk []byte
	for rest := stored; len(rest) > 0 && err == nil; {
		size := frameSize(rest)
		chunk, err = decoder.DecodeAll(rest[:size], chunk[:0])
		rest = rest[size:]
	}
	return errors.Join(err, syscall.Munmap(stored))
}

// frameSize walks the blocks of a frame. Each has a 3-byte header: a bit for the
// last block, two for the type, and the size.
func frameSize(frames []byte) int {
	var h zstd.Header
	if h.Decode(frames) != nil {
		return len(frames) // for the decoder to refuse
	}
	const repeatedByte = 1
	size := h.HeaderSize
	for last := false; !last; {
		block := int(frames[size]) | int(frames[size+1])<<8 | int(frames[size+2])<<16
		if last, size = block&1 != 0, size+3; block>>1&3 == repeatedByte {
			size++
		} else {
			size += block >> 3
		}
	}
	if h.HasCheckSum {
		size += 4
	}
	return size
}
