// franz-go and its pkg/sr, behind the command line that test_schema_registry.py describes.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"clients/driver"

	"github.com/bufbuild/protocompile"
	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
)

type job struct {
	Topic, Schema string
	Type          sr.SchemaType
	Reference     struct{ Name, Schema string }
	Value         map[string]any
}

var (
	ctx      = context.Background()
	header   sr.ConfluentHeader
	registry *sr.Client
)

// texts gives the schema that the registry has under an id, and its references by name.
func texts(id int) (sr.Schema, map[string]string) {
	schema := driver.Must(registry.SchemaByID(ctx, id))
	references := map[string]string{}
	for _, r := range schema.References {
		references[r.Name] = driver.Must(registry.SchemaByVersion(ctx, r.Subject, r.Version)).Schema.Schema
	}
	return schema, references
}

func avroSchema(text string, references map[string]string) avro.Schema {
	cache := &avro.SchemaCache{}
	for _, each := range references {
		driver.Must(avro.ParseWithCache(each, "", cache))
	}
	return driver.Must(avro.ParseWithCache(text, "", cache))
}

func protoMessage(text string, references map[string]string, index []int) *dynamicpb.Message {
	references["main.proto"] = text
	sources := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(references)}
	files := driver.Must((&protocompile.Compiler{Resolver: sources}).Compile(ctx, "main.proto"))
	return dynamicpb.NewMessage(files[0].Messages().Get(index[0]))
}

func encode(j job) []byte {
	name := j.Reference.Name
	inner := driver.Must(registry.CreateSchema(ctx, name, sr.Schema{Schema: j.Reference.Schema, Type: j.Type}))
	id := driver.Must(registry.CreateSchema(ctx, j.Topic+"-value", sr.Schema{
		Schema:     j.Schema,
		Type:       j.Type,
		References: []sr.SchemaReference{{Name: name, Subject: name, Version: inner.Version}},
	})).ID
	schema, references := texts(id)
	payload := driver.Must(json.Marshal(j.Value))
	var index []int
	switch j.Type {
	case sr.TypeAvro:
		payload = driver.Must(avro.Marshal(avroSchema(schema.Schema, references), j.Value))
	case sr.TypeProtobuf:
		index = []int{0}
		message := protoMessage(schema.Schema, references, index)
		driver.Check(protojson.Unmarshal(payload, message))
		payload = driver.Must(proto.Marshal(message))
	}
	return append(driver.Must(header.AppendEncode(nil, id, index)), payload...)
}

func decode(record []byte) []byte {
	id, payload, err := header.DecodeID(record)
	driver.Check(err)
	schema, references := texts(id)
	switch schema.Type {
	case sr.TypeAvro:
		var value map[string]any
		driver.Check(avro.Unmarshal(avroSchema(schema.Schema, references), payload, &value))
		return driver.Must(json.Marshal(value))
	case sr.TypeProtobuf:
		index, rest, err := header.DecodeIndex(payload, 1)
		driver.Check(err)
		message := protoMessage(schema.Schema, references, index)
		driver.Check(proto.Unmarshal(rest, message))
		return driver.Must(protojson.Marshal(message))
	}
	return payload
}

func main() {
	command, brokers, rest := os.Args[1], kgo.SeedBrokers(strings.Split(os.Args[2], ",")...), os.Args[4:]
	registry = driver.Must(sr.NewClient(sr.URLs(os.Args[3])))
	if command == "produce" {
		var jobs []job
		driver.Check(json.NewDecoder(os.Stdin).Decode(&jobs))
		// KafkaJS cannot read Snappy, which is the default here.
		client := driver.Must(kgo.NewClient(brokers, kgo.ProducerBatchCompression(kgo.NoCompression())))
		for _, j := range jobs {
			driver.Check(client.ProduceSync(ctx, &kgo.Record{Topic: j.Topic, Value: encode(j)}).FirstErr())
		}
		return
	}
	client := driver.Must(kgo.NewClient(brokers, kgo.ConsumeTopics(rest[1:]...)))
	for count := driver.Must(strconv.Atoi(rest[0])); count > 0; {
		fetches := client.PollRecords(ctx, count)
		driver.Check(fetches.Err())
		for _, r := range fetches.Records() {
			fmt.Printf("[%q, %s]\n", r.Topic, decode(r.Value))
			count--
		}
	}
}
