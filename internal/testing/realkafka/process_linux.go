package realkafka

import "syscall"

// dieWithParent covers the exits that run no Cleanup: a timeout, a panic, a signal.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
