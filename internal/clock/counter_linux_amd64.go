//go:build !purego

package clock

import (
	"os"
	"sync"
)

// counterUsable reports whether the kernel keeps its own time by the cycle
// counter, which it does only while the counter is steady and alike on all cores.
var counterUsable = sync.OnceValue(func() bool {
	name, err := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return err == nil && string(name) == "tsc\n"
})

func readCounter() uint64
