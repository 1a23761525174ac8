# One pool on one machine. Kafka and Mosquitto ask for no password, so every port is on 127.0.0.1.
#
#   docker compose up --wait                          the page and API: http://127.0.0.1:8470
#   docker compose --profile monitoring up --wait     and Grafana:      http://127.0.0.1:3000
#   berth queues --bus kafka://127.0.0.1:9092
name: berth

x-berth: &berth
  build: .
  environment:
    BERTH_BUS: kafka://kafka:19092
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection("127.0.0.1:8080"); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    retries: 5
    start_period: 60s
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: YmVydGgtY29tcG9zZS0wMQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Containers and the host reach the broker under different names, so each has a listener.
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # Kafka leaves syncing to the kernel because it has replicas. This broker has none.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      # With Kafka's defaults, one broker can hold no transactions.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # Kafka's own tools would start a JVM each time. Berth waits by itself for the rest.
      test: [CMD, bash, -c, ": </dev/tcp/kafka/19092"]
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 60s
    restart: unless-stopped

  scheduler:
    <<: *berth
    # The starter config is applied only if the pool has none.
    command: [scheduler, --config, /etc/berth/starter.yaml, --http, "0.0.0.0:8080"]
    volumes: ["./deploy/starter.yaml:/etc/berth/starter.yaml:ro"]

  recorder:
    <<: *berth
    command: [recorder, --http, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]

  # `docker compose exec server berth token create NAME` gives a token to sign in with.
  server:
    <<: *berth
    command: [server, --public-view, --history, /var/lib/berth/history.db, --http, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8470:8080"]
    volumes: ["history:/var/lib/berth"]

  mosquitto:
    image: eclipse-mosquitto:2.0
    command: [mosquitto, -c, /mosquitto/config/mosquitto.conf]
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    healthcheck:
      test: [CMD-SHELL, "mosquitto_sub -L 'mqtt://127.0.0.1:1883/$$SYS/broker/version' -C 1 -W 3"]
      interval: 5s
      timeout: 5s
      retries: 5
    restart: unless-stopped

  bridge:
    <<: *berth
    command: [bridge, --mqtt, "mqtt://mosquitto:1883", --http, "0.0.0.0:8080"]
    depends_on:
      kafka: {condition: service_healthy}
      mosquitto: {condition: service_healthy}

  # It only reports, so no command is placed on it. With --run, whoever can reach Kafka or
  # Mosquitto could run commands in it.
  agent:
    <<: *berth
    command: [agent, --node, compose, --mqtt, "mqtt://mosquitto:1883", --http, "0.0.0.0:8080"]
    depends_on:
      bridge: {condition: service_healthy}

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 30s
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/berth.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 60s
    restart: unless-stopped

volumes:
  kafka:
  history:
  mosquitto:
  prometheus:
  grafana:
