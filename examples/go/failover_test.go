// A test in Go that kills a partition's leader. Run it in this directory with:
//
//	tinybroker run --nodes 3 --topic orders:1 -- go test -count=1 ./...
package failover

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

type arguments = map[string]any

// control calls a method of the cluster, and decodes its result as a T.
func control[T any](t *testing.T, path string, given arguments) (result T) {
	t.Helper()
	body, err := json.Marshal(given)
	if err != nil {
		t.Fatal(err)
	}
	url := os.Getenv("TINYBROKER_CONTROL_URL") + path
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || json.Unmarshal(answer, &result) != nil {
		t.Fatalf("%s: %s: %s", path, response.Status, answer)
	}
	return result
}

func TestOrdersSurviveTheLeader(t *testing.T) {
	servers := strings.Split(os.Getenv("KAFKA_BOOTSTRAP_SERVERS"), ",")
	client, err := kgo.NewClient(kgo.SeedBrokers(servers...), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	send := func(value string) {
		if err := client.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}

	send("before")
	leader := control[struct{ ID int }](t, "/leader", arguments{"topic": "orders"})
	control[any](t, fmt.Sprintf("/nodes/%d/kill", leader.ID), nil)
	defer control[any](t, "/heal", nil)
	send("after")

	var values []string
	for _, record := range control[[]struct{ Value string }](t, "/records", arguments{"topic": "orders"}) {
		values = append(values, record.Value)
	}
	if !slices.Equal(values, []string{"before", "after"}) {
		t.Fatalf("the topic holds %q", values)
	}
}
