package main

import (
	"context"
	"sync/atomic"

	"clients/driver"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) Produce(address, topic, codec string, records []driver.Record) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // a SyncProducer insists on it
	driver.Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := driver.Must(sarama.NewSyncProducer([]string{address}, config))
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		messages = append(messages, &sarama.ProducerMessage{
			Topic:   topic,
			Key:     sarama.ByteEncoder(r.Key),
			Value:   sarama.ByteEncoder(r.Value),
			Headers: []sarama.RecordHeader{{Key: []byte(driver.CodecHeader), Value: []byte(codec)}},
		})
	}
	driver.Check(producer.SendMessages(messages))
	driver.Check(producer.Close())
}

func (saramaClient) Consume(address, topic, group string, count int) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer := driver.Must(sarama.NewConsumerGroup([]string{address}, group, config))
	ctx, cancel := context.WithCancel(context.Background())
	handler := &countingHandler{count: int64(count), done: cancel}
	for ctx.Err() == nil {
		driver.Check(consumer.Consume(ctx, []string{topic}, handler))
	}
	driver.Check(consumer.Close())
}

type countingHandler struct {
	count int64
	seen  atomic.Int64
	done  func()
}

func (*countingHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*countingHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *countingHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		driver.Print(m.Key, m.Value, string(m.Headers[0].Key), m.Headers[0].Value)
		session.MarkMessage(m, "")
		if h.seen.Add(1) == h.count {
			h.done()
		}
	}
	return nil
}

func main() { driver.Main(saramaClient{}) }
