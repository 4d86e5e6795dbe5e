SELECT `Free Meals (K-12)`, [order], T1.`name` FROM [Odd Table] AS T1
SELECT CAST(`Free Meals (K-12)` AS REAL) / `order` FROM `odd table` ORDER BY 1 DESC LIMIT 1
SELECT main.orders.id FROM main.orders
SELECT name AS 'Full name', city 'Town' FROM customers
SELECT id FROM orders WHERE status = "paid" OR status IN ("void") OR status LIKE "o%"
SELECT id FROM orders WHERE "status" = "status" AND "paid" = status
SELECT CASE WHEN qty > 2 THEN "big" ELSE "small" END, IIF(qty > 2, "y", "n"), strftime("%Y", placed) FROM orders
SELECT name || " " || city, name || ", " || id FROM customers
SELECT qty * 2 AS twice FROM orders WHERE twice > 4 ORDER BY twice + 1
SELECT status, count(*) AS n FROM orders GROUP BY status HAVING n > 1
SELECT status, sum(qty) AS qty FROM orders GROUP BY status HAVING sum(qty) > 3 ORDER BY qty
SELECT id AS k FROM customers WHERE EXISTS (SELECT 1 FROM orders WHERE customer_id = k)
SELECT status, id, max(total) FROM orders GROUP BY status
SELECT name, min(born) FROM customers
SELECT max(qty, 3), min(qty, id, 2) FROM orders
SELECT id FROM orders ORDER BY id LIMIT 1, 2
SELECT id FROM orders ORDER BY id LIMIT -1 OFFSET 4
SELECT name FROM customers ORDER BY name COLLATE NOCASE DESC
SELECT name FROM customers WHERE name = 'ADA' COLLATE NOCASE OR name COLLATE NOCASE IN ('BOB')
SELECT name FROM customers UNION SELECT status FROM orders ORDER BY name COLLATE NOCASE
SELECT o.id FROM orders o UNION SELECT p.id FROM payments p ORDER BY o.id
SELECT a.id, b.id FROM customers a JOIN customers b ON a.referrer = b.id UNION SELECT 9, 0 ORDER BY b.id, a.id
SELECT qty + 1 FROM orders UNION SELECT id FROM customers ORDER BY qty + 1
SELECT name FROM customers WHERE name GLOB '[A-C]*'
SELECT name FROM customers WHERE name NOT GLOB '*a' AND id > 1
SELECT id FROM customers WHERE city IS 'Oslo' OR referrer IS NOT 1 AND id == 5
SELECT id FROM customers WHERE city NOT NULL
SELECT id FROM orders WHERE id IN () OR id = '10' OR qty = '5'
SELECT id FROM orders WHERE +id = '10' OR status > 5 AND qty = 7
SELECT 1 < 2 = 1, 2 * 3 || 4, -2 || 1, 1 = 1 IS 1, NOT 0 + 1, 5 BETWEEN 1 AND 9 = 1
SELECT 0x1F, x'41ff', typeof(1.0), 1 / 0, TRUE, hex('a'), quote('it''s'), char(65, 66), unicode('é')
SELECT CAST('12abc' AS INT), CAST(1.9 AS UNSIGNED), CAST('1.0' AS NUMERIC), CAST(5 AS FLOAT), CAST(placed AS DATE), CAST(1 AS STRING), CAST(1 AS NVARCHAR(5)) FROM orders
SELECT date(placed, 'start of month', '+1 month', '-1 day'), time(placed), julianday(placed) - julianday('2024-01-01'), unixepoch(placed) FROM orders
SELECT STRFTIME('%Y-%m', placed) AS month, TOTAL(total) FROM orders GROUP BY month ORDER BY month
SELECT id FROM orders WHERE placed < DATE('now', '-1 day') AND datetime("now") > placed
SELECT SUBSTR(name, INSTR(name, ' ') + 1), SUBSTRING(name, -2), LENGTH(name), LTRIM(name, 'A'), TRIM(name, 'a'), printf('%05d %s', id, name) FROM customers
SELECT CAST(SUM(CASE WHEN status = 'paid' THEN 1 ELSE 0 END) AS REAL) * 100 / COUNT(id), SUM(status = 'open') FROM orders
SELECT group_concat(id, '-'), group_concat(DISTINCT qty) FROM (SELECT * FROM orders ORDER BY id DESC LIMIT 9)
SELECT group_concat(id) FROM (SELECT id FROM orders ORDER BY total)
SELECT json_extract(doc, '$.b.c'), doc -> '$.b', doc ->> 'a', doc -> 'l' ->> 0, json_array_length(doc, '$.l') FROM orders
SELECT o.id, j.value, j.key FROM orders o, json_each(o.doc, '$.l') j
SELECT o.id, value FROM orders o LEFT JOIN json_each(doc, '$.l') ON value > 1
SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM json_each(doc, '$.l') WHERE value = 3)
SELECT fullkey, atom FROM orders, json_tree(doc) WHERE orders.id = 10
SELECT json_object('id', id, 'l', json_array(qty, status)), json_object('d', json(doc)) FROM orders
SELECT json_group_object(id, qty) FROM orders WHERE id = 10
SELECT * FROM (SELECT id, id, qty + 1 FROM orders)
SELECT "count(*)" FROM (SELECT count(*) FROM orders)
SELECT `qty+1` FROM (SELECT qty+1 FROM orders)
SELECT c.name, total FROM customers c JOIN orders o WHERE o.customer_id = c.id
SELECT c.name, total FROM customers c, orders o ON o.customer_id = c.id
SELECT c.name, total FROM customers c CROSS JOIN orders o ON o.customer_id = c.id
SELECT c.name, amount FROM customers c JOIN orders o JOIN payments p ON o.customer_id = c.id AND p.id = o.id
SELECT c.name, amount FROM customers c JOIN orders o ON o.id = p.id JOIN payments p ON p.customer_id = c.id
SELECT c.id, p.id FROM customers c, orders o RIGHT JOIN payments p ON p.id = o.id AND c.id = 1
SELECT id FROM (orders)
SELECT o.id FROM (orders) AS o
SELECT id FROM orders NOT INDEXED
WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 5) SELECT i FROM n
WITH RECURSIVE d(day) AS (VALUES ('2024-02-27') UNION ALL SELECT date(day, '+1 day') FROM d WHERE day < '2024-03-02') SELECT day, count(id) FROM d LEFT JOIN orders ON date(placed) = day GROUP BY day
WITH a AS (SELECT customer_id FROM orders) SELECT id FROM customers WHERE id IN a
SELECT count(), like('a%', 'ab'), glob('a*', 'ab'), ifnull(NULL, 1), sqrt(4), pow(2, 3) FROM orders
SELECT (SELECT id FROM orders ORDER BY id DESC)
SELECT status FROM orders GROUP BY status HAVING 'paid up' LIKE max(status) || '%'
SELECT 2 AS k, id FROM orders ORDER BY +k, -id
SELECT 2 AS k, count(*) FROM orders GROUP BY k + 0
SELECT id AS qty FROM orders ORDER BY qty COLLATE BINARY DESC
SELECT id AS n, row_number() OVER (ORDER BY qty, id) AS r FROM orders ORDER BY r
SELECT name FROM customers WHERE NOT name NOT GLOB 'A*' AND NOT glob('b*', name)
SELECT id FROM orders WHERE qty IS 2 = 1 AND id BETWEEN 10 AND 12 IS TRUE
SELECT id FROM orders WHERE qty BETWEEN 1 AND 2 AND 0 OR id = 15
SELECT c.id FROM customers c JOIN orders o ON o.customer_id = c.id WHERE c.id = '1'
SELECT "id", "qty" + 1, ("status") FROM orders WHERE ("status") = ("paid")
SELECT id FROM orders WHERE coalesce(customer_id, "none") = "none" OR replace(status, "p", "") = "aid"
SELECT * FROM (SELECT * FROM orders o JOIN payments p ON o.id = p.id)
SELECT CAST(qty AS TEXT) = 2, qty COLLATE NOCASE FROM orders
SELECT id FROM (SELECT id, CAST(qty AS TEXT) AS t FROM orders) WHERE t = 2
SELECT value FROM json_each('[1, 2]') UNION ALL VALUES (3)
SELECT c.id + 9 AS k, o.qty FROM customers c JOIN orders o ON o.id = k
