// A peer that computes a Fibonacci number by fork and join, again and again, and prints the rate.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"time"
)

var serialBelow int

func serialFibonacci(n int) int {
	if n < 2 {
		return n
	}
	return serialFibonacci(n-1) + serialFibonacci(n-2)
}

func fibonacci(n int) int {
	if n < serialBelow {
		return serialFibonacci(n)
	}
	var first struct {
		ended  sync.WaitGroup
		result int
	}
	first.ended.Add(1)
	go func() {
		first.result = fibonacci(n - 1)
		first.ended.Done()
	}()
	second := fibonacci(n - 2)
	first.ended.Wait()
	return first.result + second
}

func argument(index int) float64 {
	value, err := strconv.ParseFloat(os.Args[index], 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: go-forkjoin SECONDS N SERIAL_BELOW")
	}
	seconds, n := argument(1), int(argument(2))
	serialBelow = int(argument(3))
	expected := serialFibonacci(n)
	began := time.Now()
	done := 0
	for ; time.Since(began).Seconds() < seconds; done++ {
		if fibonacci(n) != expected {
			log.Fatal("a wrong result")
		}
	}
	fmt.Printf("{\"rate\": %f}\n", float64(done)/time.Since(began).Seconds())
}
