// Copies the topic "input" to "output" in upper case. Its argument is the bootstrap servers.
package main

import (
	"bytes"
	"context"
	"os"
	"strings"
	"time"

	"clients/driver"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Spent inside each transaction, so that a kill most likely finds one open.
const work = 50 * time.Millisecond

func main() {
	ctx := context.Background()
	session := driver.Must(kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.TransactionalID("app"),
		kgo.ConsumerGroup("app"),
		kgo.InstanceID("only"),
		kgo.ConsumeTopics("input"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMinAge(100*time.Millisecond),
	))
	// This aborts what the last process left open, whose offsets would hold up the consumer.
	_, _, err := session.Client().ProducerID(ctx)
	driver.Check(err)
	for {
		records := session.PollRecords(ctx, 100).Records()
		driver.Check(session.Begin())
		var copies []*kgo.Record
		for _, r := range records {
			copies = append(copies, &kgo.Record{Topic: "output", Key: r.Key, Value: bytes.ToUpper(r.Value)})
		}
		driver.Check(session.ProduceSync(ctx, copies...).FirstErr())
		time.Sleep(work)
		driver.Must(session.End(ctx, kgo.TryCommit))
	}
}
