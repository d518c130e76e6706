package cli

import "golang.org/x/sys/unix"

// atomicWrite is PIPE_BUF: a pipe that has room takes so many bytes at once.
const atomicWrite = 4096

// pipeRoom returns how many bytes a pipe is sure to have room for, or 0 for any other
// kind of file. Linux keeps a pipe in pages, which can be as little as half full.
func pipeRoom(fd uintptr) int {
	capacity, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return 0
	}
	unread, err := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
	if err != nil {
		return 0
	}
	if unread == 0 {
		return capacity
	}
	return capacity - 2*int(unread) - 2*unix.Getpagesize()
}
