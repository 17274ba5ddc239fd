// A peer on Go's net/http client, which does what bench/micro/client/fetch_load.c does.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

func fetch(client *http.Client, url string, posted []byte, reply *bytes.Buffer) (int, error) {
	deadline, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	method, body := "GET", io.Reader(nil)
	if len(posted) > 0 {
		method, body = "POST", bytes.NewReader(posted)
	}
	request, err := http.NewRequestWithContext(deadline, method, url, body)
	if err != nil {
		return 0, err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	reply.Reset()
	_, err = reply.ReadFrom(response.Body)
	return response.StatusCode, err
}

func main() {
	expect := flag.String("expect", "", "the body of each reply")
	size := flag.Int("size", 0, "post this much, and expect it back")
	connections := flag.Int("connections", 128, "a goroutine for each")
	duration := flag.Duration("duration", 3*time.Second, "for how long")
	flag.Parse()

	posted := make([]byte, *size)
	for i := range posted {
		posted[i] = byte('a' + i%26)
	}
	wanted := []byte(*expect)
	if *size > 0 {
		wanted = posted
	}
	client := &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: *connections, DisableCompression: true}}
	var replies atomic.Int64
	var running sync.WaitGroup
	began := time.Now()
	for i := 0; i < *connections; i++ {
		running.Add(1)
		go func() {
			defer running.Done()
			var reply bytes.Buffer
			for time.Since(began) < *duration {
				status, err := fetch(client, flag.Arg(0), posted, &reply)
				if err != nil || status != 200 || !bytes.Equal(reply.Bytes(), wanted) {
					log.Fatal("a reply is wrong: ", status, err)
				}
				replies.Add(1)
			}
		}()
	}
	running.Wait()
	fmt.Fprintf(os.Stderr, "level=info msg=fetched requests=%d rate=%.1f\n", replies.Load(),
		float64(replies.Load())/time.Since(began).Seconds())
}
