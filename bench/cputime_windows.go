package main

import (
	"syscall"
	"time"
)

// processTime returns the CPU time that the process has used, plus a constant.
func processTime() time.Duration {
	// Neither call fails on the current process.
	self, _ := syscall.GetCurrentProcess()
	var created, exited, kernel, user syscall.Filetime
	_ = syscall.GetProcessTimes(self, &created, &exited, &kernel, &user)
	return time.Duration(kernel.Nanoseconds() + user.Nanoseconds())
}
