// Runs franz-go's in-memory broker on the given port, as a peer for the benchmarks.
package main

import (
	"log"
	"os"
	"strconv"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	port, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if _, err := kfake.NewCluster(kfake.Ports(port)); err != nil {
		log.Fatal(err)
	}
	select {}
}
