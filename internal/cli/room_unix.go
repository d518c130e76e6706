//go:build unix

package cli

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// roomIn waits for a pipe, socket or terminal to have room, and returns how many
// bytes it will take without blocking, or 0. The descriptor is not made
// non-blocking instead, because other processes share that setting.
func roomIn(stream *os.File, patience time.Duration) (room int) {
	conn, err := stream.SyscallConn()
	if err == nil {
		err = conn.Control(func(fd uintptr) {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(patience.Milliseconds()))
			if ready > 0 || err != nil && err != unix.EINTR {
				room = max(pipeRoom(fd), atomicWrite)
			}
		})
	}
	if err != nil {
		return atomicWrite // the write says what is wrong
	}
	return room
}
