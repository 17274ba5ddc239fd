// Go's TLS 1.3, as a peer for Weft's.
//
//	go_tls client ADDRESS CA_FILE      copies its input to the server, and the server's to its output
//	go_tls server CERT_FILE KEY_FILE   prints its address, and sends each client's first line back
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func client(address, caFile string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(caFile)))
	conn := must(tls.Dial("tcp", address,
		&tls.Config{RootCAs: roots, ServerName: "localhost", MinVersion: tls.VersionTLS13}))
	go io.Copy(conn, os.Stdin)
	must(io.Copy(os.Stdout, conn))
}

func server(certificateFile, keyFile string) {
	identity := must(tls.LoadX509KeyPair(certificateFile, keyFile))
	listener := must(tls.Listen("tcp", "127.0.0.1:0",
		&tls.Config{Certificates: []tls.Certificate{identity}, MinVersion: tls.VersionTLS13}))
	fmt.Println("listening on", listener.Addr())
	for {
		conn := must(listener.Accept())
		for _, letter := range must(bufio.NewReader(conn).ReadBytes('\n')) {
			must(conn.Write([]byte{letter})) // a record each
		}
		conn.Close()
	}
}

func main() {
	map[string]func(string, string){"client": client, "server": server}[os.Args[1]](os.Args[2], os.Args[3])
}
