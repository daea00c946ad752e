package relay_test

import (
	"errors"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/relay"
)

func wantRefusal(t *testing.T, config relay.Config, fields ...string) error {
	t.Helper()
	_, err := relay.New(bounded(t), config)
	for _, field := range fields {
		if err == nil || !strings.Contains(err.Error(), "Config."+field) || strings.Contains(err.Error(), "--") {
			t.Errorf("got %v; want an error that names Config.%s and no flag", err, field)
		}
	}
	return err
}

func TestNewRefusesAndNamesTheField(t *testing.T) {
	t.Parallel()
	database := emptyDatabase(t)
	for fields, config := range map[string]relay.Config{
		"Authenticate JWTSecrets JWKSURL NoAuth": {},
		"NoAuth Authenticate":                    {NoAuth: true, Authenticate: byCookie},
		"NoAuth JWTSecrets":                      {NoAuth: true, JWTSecrets: []string{secret}},
		"JWTSecrets":                             {JWTSecrets: []string{"short"}},
		"JWKSURL":                                {JWKSURL: "keys.json"},
		"JWTClaim":                               {JWTSecrets: []string{secret}, JWTClaim: "sub"},
		"AllowOrigins":                           {NoAuth: true, AllowOrigins: []string{"app.example.com"}},
		"AllowOrigins Authenticate":              {Authenticate: byCookie, AllowOrigins: []string{"*"}},
		"Authenticate AllowOrigins":              {Authenticate: byCookie, AllowOrigins: []string{"null"}},
		"AllowHosts":                             {NoAuth: true, AllowHosts: []string{"a/b"}},
		"NotifyDatabase":                         {NoAuth: true, NotifyDatabase: new(pgxpool.Config)},
	} {
		config.Database = database
		_ = wantRefusal(t, config, strings.Fields(fields)...)
	}
	_ = wantRefusal(t, relay.Config{NoAuth: true}, "Database")
	_ = wantRefusal(t, relay.Config{NoAuth: true, Database: new(pgxpool.Config)}, "Database")
	if err := wantRefusal(t, relay.Config{NoAuth: true, Database: database}, "Migrate"); !errors.Is(err, migrations.ErrNeedsUp) {
		t.Errorf("an empty database got %v, want ErrNeedsUp", err)
	}
}

func TestNewRefusesEveryNegativeNumber(t *testing.T) {
	for field := range reflect.TypeFor[relay.Config]().Fields() {
		config := relay.Config{NoAuth: true}
		if value := reflect.ValueOf(&config).Elem().FieldByIndex(field.Index); value.CanInt() {
			value.SetInt(-1)
			_ = wantRefusal(t, config, field.Name)
		}
	}
}

func TestEverySettingThatMessagesNameIsAField(t *testing.T) {
	source, err := os.ReadFile("../internal/setting/setting.go")
	check(t, err)
	constants := regexp.MustCompile(`(\w+) +Field = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(constants) == 0 {
		t.Fatal("found no constant")
	}
	for _, constant := range constants {
		if _, ok := reflect.TypeFor[relay.Config]().FieldByName(constant[2]); !ok || constant[1] != constant[2] {
			t.Errorf("%s names no field of Config, or another one", constant[0])
		}
	}
}
