package main

import (
	"context"

	"clients/driver"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{}

func (kafkaGo) Produce(address, topic, codec string, records []driver.Record) {
	writer := &kafka.Writer{Addr: kafka.TCP(address), Topic: topic}
	driver.Check(writer.Compression.UnmarshalText([]byte(codec)))
	headers := []kafka.Header{{Key: driver.CodecHeader, Value: []byte(codec)}}
	var messages []kafka.Message
	for _, r := range records {
		messages = append(messages, kafka.Message{Key: r.Key, Value: r.Value, Headers: headers})
	}
	driver.Check(writer.WriteMessages(context.Background(), messages...))
	driver.Check(writer.Close())
}

func (kafkaGo) Consume(address, topic, group string, count int) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{address}, GroupID: group, Topic: topic})
	for range count {
		m := driver.Must(reader.ReadMessage(context.Background())) // it commits, too
		driver.Print(m.Key, m.Value, m.Headers[0].Key, m.Headers[0].Value)
	}
	driver.Check(reader.Close())
}

func main() { driver.Main(kafkaGo{}) }
