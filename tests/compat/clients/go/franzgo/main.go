package main

import (
	"context"

	"clients/driver"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type franzGo struct{}

func (franzGo) Produce(address, topic, codec string, records []driver.Record) {
	client := driver.Must(kgo.NewClient(
		kgo.SeedBrokers(address), kgo.ProducerBatchCompression(codecs[codec])))
	defer client.Close()
	headers := []kgo.RecordHeader{{Key: driver.CodecHeader, Value: []byte(codec)}}
	var batch []*kgo.Record
	for _, r := range records {
		batch = append(batch, &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Headers: headers})
	}
	driver.Check(client.ProduceSync(context.Background(), batch...).FirstErr())
}

func (franzGo) Consume(address, topic, group string, count int) {
	client := driver.Must(kgo.NewClient(
		kgo.SeedBrokers(address), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic)))
	defer client.Close()
	for count > 0 {
		fetches := client.PollRecords(context.Background(), count)
		driver.Check(fetches.Err())
		for _, r := range fetches.Records() {
			driver.Print(r.Key, r.Value, r.Headers[0].Key, r.Headers[0].Value)
			count--
		}
	}
	driver.Check(client.CommitUncommittedOffsets(context.Background()))
}

func main() { driver.Main(franzGo{}) }
