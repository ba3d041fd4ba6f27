// ADDRESS TOPIC GROUP COUNT: takes so many deliveries, as test_share_consumers.py describes.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"clients/driver"

	"github.com/twmb/franz-go/pkg/kgo"
)

var verdicts = map[string]kgo.AckStatus{
	"ACCEPT":  kgo.AckAccept,
	"RELEASE": kgo.AckRelease,
	"REJECT":  kgo.AckReject,
}

func main() {
	ctx := context.Background()
	client := driver.Must(kgo.NewClient(
		kgo.SeedBrokers(os.Args[1]),
		kgo.ConsumeTopics(os.Args[2]),
		kgo.ShareGroup(os.Args[3]),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			driver.Check(results.Error())
		}),
	))
	defer client.Close()
	for left := driver.Must(strconv.Atoi(os.Args[4])); left > 0; {
		fetches := client.PollFetches(ctx)
		driver.Check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Println(string(record.Value), record.DeliveryCount())
			record.Ack(verdicts[string(record.Key)])
			left--
		}
		driver.Check(client.FlushAcks(ctx))
	}
}
