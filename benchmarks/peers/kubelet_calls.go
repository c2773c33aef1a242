// kubelet_calls COUNT WORKERS: make pod slices with go-systemd as the kubelet does (start, wait for the job,
// then set the limits), and print the seconds that it took.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

func property(name string, value interface{}) systemd.Property {
	return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func makeSlice(ctx context.Context, bus *systemd.Conn, name string) {
	result := make(chan string, 1)
	_, err := bus.StartTransientUnitContext(ctx, name, "replace", []systemd.Property{
		systemd.PropDescription(name),
		systemd.PropWants("kubepods-burstable.slice"),
		property("MemoryAccounting", true),
		property("CPUAccounting", true),
		property("IOAccounting", true),
		property("TasksAccounting", true),
		property("DefaultDependencies", false),
	}, result)
	check(err)
	if outcome := <-result; outcome != "done" {
		panic(outcome)
	}
	check(bus.SetUnitPropertiesContext(ctx, name, true,
		property("CPUWeight", uint64(4)),
		property("MemoryMax", uint64(128<<20)),
		property("CPUQuotaPeriodUSec", uint64(100000)),
		property("CPUQuotaPerSecUSec", uint64(500000))))
}

func main() {
	count, err := strconv.Atoi(os.Args[1])
	check(err)
	workers, err := strconv.Atoi(os.Args[2])
	check(err)
	ctx := context.Background()
	bus, err := systemd.NewSystemConnectionContext(ctx)
	check(err)

	numbers := make(chan int, count)
	for number := 0; number < count; number++ {
		numbers <- number
	}
	close(numbers)
	var running sync.WaitGroup
	began := time.Now()
	for ; workers > 0; workers-- {
		running.Add(1)
		go func() {
			defer running.Done()
			for number := range numbers {
				makeSlice(ctx, bus, fmt.Sprintf("kubepods-burstable-pod%d.slice", number))
			}
		}()
	}
	running.Wait()
	fmt.Println(time.Since(began).Seconds())
}
