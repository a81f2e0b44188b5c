// Makelog writes a made-up access log, for measuring replay. Half the lines
// come from a few heavy clients and half from any client, up to 2 s out of order.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net/netip"
	"os"
	"time"
)

const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36"

// Each format takes an address, a time as text, a time as a number and a page.
var formats = map[string]string{
	"combined": `%[1]v - - [%[2]s] "GET /page/%[4]d HTTP/1.1" 200 5120 "https://example.com/" "` + agent + `"`,
	"nginx": `{"time_local":"%[2]s","remote_addr":"%[1]v","request":"GET /page/%[4]d HTTP/1.1","status":"200",` +
		`"body_bytes_sent":"5120","http_referer":"https://example.com/","http_user_agent":"` + agent + `"}`,
	"caddy": `{"level":"info","ts":%.6[3]f,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"%[1]v",` +
		`"remote_port":"52118","client_ip":"%[1]v","proto":"HTTP/2.0","method":"GET","host":"example.com","uri":"/page/%[4]d",` +
		`"headers":{"User-Agent":["` + agent + `"],"Accept":["*/*"]}},"bytes_read":0,"user_id":"","duration":0.00012816,` +
		`"size":5120,"status":200,"resp_headers":{"Server":["Caddy"]}}`,
}

func main() {
	lines := flag.Int("lines", 10_000_000, "how many lines to write")
	clients := flag.Uint64("clients", 100_000, "how many clients to draw from")
	rate := flag.Int("rate", 1000, "lines for each second of the log")
	name := flag.String("format", "combined", "combined, nginx or caddy")
	flag.Parse()
	format, ok := formats[*name]
	if !ok {
		log.Fatalf("unknown format %q", *name)
	}
	format += "\n"

	random := rand.New(rand.NewPCG(1, 2))
	heavy := rand.NewZipf(random, 1.1, 10, *clients-1)
	start := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	out := bufio.NewWriter(os.Stdout)
	for i := range *lines {
		client := random.Uint64N(*clients)
		if i%2 == 0 {
			client = heavy.Uint64()
		}
		addr := netip.AddrFrom4([4]byte{10, byte(client >> 16), byte(client >> 8), byte(client)})
		at := start.Add(time.Duration(i)*time.Second/time.Duration(*rate) + time.Duration(random.Int64N(2e9)))
		fmt.Fprintf(out, format, addr, at.Format("02/Jan/2006:15:04:05 -0700"), float64(at.UnixMicro())/1e6, random.IntN(10_000))
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}
