// What goroutines and channels cost: the twin of bench/micro/fibers/costs.c.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
)

var duration time.Duration

func require(condition bool) {
	if !condition {
		log.Fatal("a wrong result, or usage: go-fibers CASE SECONDS COUNT")
	}
}

func measure(each int, step func(number uint64)) {
	began := time.Now()
	steps := uint64(0)
	for time.Since(began) < duration {
		for i := 0; i < 1000; i++ {
			step(steps)
			steps++
		}
	}
	ns := float64(time.Since(began)) / float64(steps*uint64(each))
	fmt.Printf("{\"rate\": %.0f, \"ns\": %.2f}\n", 1e9/ns, ns)
}

func main() {
	require(len(os.Args) == 4)
	seconds, badSeconds := strconv.ParseFloat(os.Args[2], 64)
	count, badCount := strconv.Atoi(os.Args[3])
	require(badSeconds == nil && badCount == nil)
	duration = time.Duration(seconds * 1e9)

	// Go runs both ends of a channel on one thread when it can, unless they are locked to their own.
	lock := func() {
		if os.Getenv("LOCK_THREADS") != "" {
			runtime.LockOSThread()
		}
	}
	lock()

	switch os.Args[1] {
	case "yield":
		for i := 1; i < count; i++ {
			go func() {
				for {
					runtime.Gosched()
				}
			}()
		}
		measure(count, func(uint64) { runtime.Gosched() })
	case "spawn":
		done := make(chan uint64)
		measure(1, func(number uint64) {
			go func() { done <- number & 1 }()
			require(<-done == number&1)
		})
	case "burst":
		results := make([]uint64, count)
		measure(count, func(number uint64) {
			var group sync.WaitGroup
			group.Add(count)
			for i := range results {
				result := &results[i]
				go func() {
					*result = number & 1
					group.Done()
				}()
			}
			group.Wait()
			for _, result := range results {
				require(result == number&1)
			}
		})
	case "round-trip":
		there, back := make(chan uint64), make(chan uint64)
		go func() {
			lock()
			for item := range there {
				back <- item
			}
		}()
		measure(1, func(number uint64) {
			there <- number
			require(<-back == number)
		})
	case "stream":
		there := make(chan uint64, count)
		go func() {
			lock()
			next := uint64(0)
			for item := range there {
				require(item == next)
				next++
			}
		}()
		measure(1, func(number uint64) { there <- number })
	default:
		require(false)
	}
}
