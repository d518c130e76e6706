//go:build !linux

package realkafka

import "syscall"

// dieWithParent does nothing here: a test process that crashes leaves its broker running.
func dieWithParent() *syscall.SysProcAttr { return nil }
