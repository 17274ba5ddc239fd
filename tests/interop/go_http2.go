// Go's net/http as an HTTP/2 peer over TLS.
//
//	go_http2 client URL CA   posts bodies of many sizes to URL at once, and checks each echo
//	go_http2 server CERT KEY serves /echo, and prints its port
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"sync"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func post(client *http.Client, url string, seed int) {
	sent := make([]byte, seed*seed*20)
	rand.New(rand.NewSource(int64(seed))).Read(sent)
	var body io.Reader = bytes.NewReader(sent)
	if seed%2 == 1 {
		body = io.MultiReader(body) // which hides the length
	}
	reply := must(client.Post(url, "application/octet-stream", body))
	defer reply.Body.Close()
	if got := must(io.ReadAll(reply.Body)); reply.ProtoMajor != 2 || !bytes.Equal(got, sent) {
		log.Fatalf("%s %s: %d bytes for %d", reply.Proto, reply.Status, len(got), len(sent))
	}
}

func runClient(url, ca string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(ca)))
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	var group sync.WaitGroup
	post(client, url, 0)
	for seed := 1; seed < 100; seed++ {
		group.Add(1)
		go func(seed int) {
			defer group.Done()
			post(client, url, seed)
		}(seed)
	}
	group.Wait()
}

func runServer(certificate, key string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Fprintf(os.Stderr, "level=info msg=ready listen=%s\n", listener.Addr())
	log.Fatal(http.ServeTLS(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
			return
		}
		io.Copy(w, r.Body)
	}), certificate, key))
}

func main() {
	if os.Args[1] == "client" {
		runClient(os.Args[2], os.Args[3])
	} else {
		runServer(os.Args[2], os.Args[3])
	}
}
