// Package driver gives each Go client the command line that drivers.py describes.
package driver

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// CodecHeader is the key of the header that every produced record carries.
const CodecHeader = "codec"

// Record is one line of standard input.
type Record struct{ Key, Value []byte }

// Client is what a client library has to do. Any error ends the program.
type Client interface {
	Produce(address, topic, codec string, records []Record)
	Consume(address, topic, group string, count int)
}

// Main runs the command that the program's arguments name.
func Main(client Client) {
	command, address, topic, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[4:]
	if command == "consume" {
		client.Consume(address, topic, rest[0], Must(strconv.Atoi(rest[1])))
		return
	}
	var records []Record
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		records = append(records, Record{[]byte(key), []byte(value)})
	}
	for _, codec := range rest {
		client.Produce(address, topic, codec, records)
	}
}

// Print reports a consumed record.
func Print(key, value []byte, headerKey string, headerValue []byte) {
	fmt.Printf("%s %s %s=%s\n", key, value, headerKey, headerValue)
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must returns the value, or ends the program if there is an error.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
