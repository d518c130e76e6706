//go:build unix && !linux

package cli

// atomicWrite is the least PIPE_BUF that POSIX allows.
const atomicWrite = 512

// pipeRoom returns 0, as only Linux says how much room a pipe has.
func pipeRoom(uintptr) int { return 0 }
